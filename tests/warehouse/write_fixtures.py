"""Keep what this release stores, for later ones to open: `python -m tests.warehouse.write_fixtures`.

Run it once for each release. The data is generated. Never rewrite an earlier release's folder.
"""

import json
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import msgspec

from runmeter._delivery.spool import Spool
from runmeter._recording.emitter import Emitter
from runmeter_schemas.codec import AVRO_SCHEMA_PATH, encode
from runmeter_schemas.events import DeadLetter
from tests.support.samples import VIEWS, a_run
from tests.support.server import Server, eventually

AT = 1_799_028_000 * 10**6
FIXTURES = Path(__file__).with_name("written_by")


def write_store(folder, home):
    server = Server(home).start().wait_until_ready()
    try:
        server.send(a_run("stored", at=AT), a_run("erased", at=AT))
        server.request("/api/v1/events", b"not an event")
        server.cli("erase", "erased", "--yes")
        eventually(lambda: server.rows("SELECT 1 FROM watched_runs"))
        server.cli("backup", folder / "backup.zip")
        shown = {view: server.sql(f"SELECT * FROM {view} ORDER BY ALL") for view in VIEWS}
        (folder / "views.json").write_text(json.dumps(shown, indent=1) + "\n")
    finally:
        server.stop()
    shutil.make_archive(folder / "store", "xztar", home, "clickhouse", owner="root", group="root")


def write_spool(folder, home):
    run, spool = a_run("spooled", at=AT), Spool(home / "spool" / "generated")
    emitter = Emitter(run.run, spool)
    for event in run.events:
        emitter.emit(event)
    spool.seal()
    [segment] = spool.sealed
    shutil.copyfile(segment, folder / f"segment{segment.suffix}")


def write_topics(folder):
    shutil.copyfile(AVRO_SCHEMA_PATH, folder / "message.avsc")
    for format in ("json", "avro"):
        (folder / f"message.{format}").write_bytes(encode(a_run(format, at=AT), format))
    (folder / "refusal.msgpack").write_bytes(
        msgspec.msgpack.encode(DeadLetter("a file", "no such column", b"x"))
    )


if __name__ == "__main__":
    (target := FIXTURES / version("runmeter")).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        write_store(target, Path(scratch))
        write_spool(target, Path(scratch))
    write_topics(target)
