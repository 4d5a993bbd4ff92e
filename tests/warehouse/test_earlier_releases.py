"""Whatever a release stored, this one opens whole. `write_fixtures.py` makes each release's folder."""

import json
import shutil
import tarfile
from contextlib import closing
from pathlib import Path

import avro.schema
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType

from runmeter._delivery import segments
from runmeter_common.settings import Settings
from runmeter_schemas.codec import AVRO_SCHEMA_PATH
from runmeter_streams.decode.raw_batch import REFUSED
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.maintenance.backup import restore
from runmeter_warehouse.reading.sandbox import run_sql
from tests.support.samples import SHAPE
from tests.support.server import Server
from tests.support.store import put, rows
from tests.warehouse.write_fixtures import FIXTURES

WHOLE = "SELECT run_id, status, errors, events_received, events_expected FROM runs ORDER BY run_id"


@pytest.fixture(params=sorted(FIXTURES.iterdir()), ids=lambda folder: folder.name)
def release(request):
    return request.param


def assert_shows_the_same(release, sql):
    for view, expected in json.loads((release / "views.json").read_text()).items():
        assert (
            sql(f"SELECT {', '.join(f'`{name}`' for name in expected[0])} FROM {view} ORDER BY ALL")
            == expected
        )


@pytest.mark.slow
def test_its_store_opens_and_its_spool_ships(release, tmp_path, warehouse):
    with tarfile.open(release / "store.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    server = Server(tmp_path).start()
    try:
        assert_shows_the_same(release, server.wait_until_ready().sql)
        # This fails if a migration was edited in place of adding one.
        assert sorted(server.rows(SHAPE)) == sorted(rows(warehouse, SHAPE))
        (spool := segments.folder_for(server.settings)).mkdir(parents=True)
        shutil.copy(*release.glob("segment.*"), spool)
        server.cli("flush")
        server.expect(WHOLE, [("spooled", "failure", 1, 9, 9), ("stored", "failure", 1, 9, 9)])
    finally:
        server.kill()


def test_its_backup_restores(release, clickhouse):
    with closing(Warehouse(Settings({"CLICKHOUSE": clickhouse}))) as warehouse:
        with (release / "backup.zip").open("rb") as file:
            restore(warehouse, file)
        assert_shows_the_same(release, lambda query: run_sql(warehouse, query).data)


def test_what_it_left_on_topics_is_read(release, warehouse):
    assert (
        put(warehouse, *((release / f"message.{format}").read_bytes() for format in ("json", "avro"))) == []
    )
    assert rows(warehouse, WHOLE) == [("avro", "failure", 1, 9, 9), ("json", "failure", 1, 9, 9)]
    put(warehouse, (release / "refusal.msgpack").read_bytes(), source=REFUSED)
    assert rows(warehouse, "SELECT origin, reason, payload FROM dead_letters") == [
        ("a file", "no such column", "x")
    ]


def test_its_avro_schema_and_this_one_read_each_other(release):
    then, now = (
        avro.schema.parse(Path(path).read_text()) for path in (release / "message.avsc", AVRO_SCHEMA_PATH)
    )
    for reader, writer in (then, now), (now, then):
        result = ReaderWriterCompatibilityChecker().get_compatibility(reader, writer)
        assert result.compatibility == SchemaCompatibilityType.compatible, result.messages
