"""The operator's commands, against a running server."""

import json
import os
import stat
import zipfile
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from runmeter_common import http_client
from runmeter_common.settings import Settings
from runmeter_server.tokens import Tokens
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.maintenance.backup import BackupError, restore
from runmeter_warehouse.migrate import store_id
from runmeter_warehouse.reading.sandbox import run_sql
from tests.support.samples import a_run, everything
from tests.support.server import Server


def findings(done):
    return {item["check"]: (item["status"], item["detail"]) for item in json.loads(done.stdout)}


def test_erase_asks_first_then_takes_a_run_or_a_record(own_server):
    server = own_server
    server.send(a_run("erase-first"), a_run("erase-second"))
    assert "could be any of several" in server.cli("erase", "erase-", "--yes", check=False).stderr
    assert server.cli("erase", "erase-f", input="n\n", check=False).returncode == 1
    assert server.rows("SELECT count() FROM runs WHERE run_id LIKE 'erase-%'") == [(2,)]
    assert "Erased 1 run" in server.cli("erase", "erase-f", input="y\n").stdout
    nested = {"run_id": "nested", "kind": "summary", "label": "invoices", "data": {"lines": [{"ID": 123.0}]}}
    server.request("/api/v1/events", nested)
    said = server.cli("erase", "--record", "id=123", "--object", "invoices", input="y\n").stdout
    assert "Erase 1 change" in said
    assert "1 more have the value" in said
    assert server.cli("erase", "--record", "id=123", "--anywhere", "--yes").stdout == "Erased 1 change(s).\n"
    assert server.rows("SELECT run_id, record FROM changes") == [("erase-second", '{"id": 1234}')]
    assert "Rebuilt 0 run(s).\nLeft 1 " in server.cli("rebuild", "erase-s").stdout


def test_retention_is_shown_and_set(own_server):
    def policy(*rules):
        shown = json.loads(own_server.cli("retention", *rules, "--yes", "--format", "json").stdout)
        return {row["kind"]: row["days"] for row in shown if row["days"]}

    assert policy("logs=90d", "runs=730") == {"logs": 90, "runs": 730}
    assert policy("logs=forever") == {"runs": 730}
    assert "known: runs, logs" in own_server.cli("retention", "log=9d", "--yes", check=False).stderr
    assert "must look like" in own_server.cli("retention", "logs=0", check=False).stderr


def test_dead_letters_are_listed_retried_and_discarded(own_server):
    server = own_server
    server.request("/api/v1/events", b"hopeless")
    [letter] = json.loads(server.cli("dead-letters", "--format", "json").stdout)
    assert "neither valid JSON nor Avro" in letter["reason"]
    retried = server.cli("dead-letters", "retry", check=False)
    assert (retried.returncode, retried.stdout.splitlines()[0]) == (1, "Stored 0; 1 still refused.")
    assert "Discarded 1" in server.cli("dead-letters", "discard", letter["id"]).stdout
    assert server.rows("SELECT 1 FROM dead_letters") == []


def test_rotating_the_send_token_loses_no_event(own_server, tmp_path):
    server, job = own_server, "import runmeter; runmeter.start('rotated').success()"
    old = server.cli("tokens", "show", "send").stdout.strip()
    new = server.cli("tokens", "rotate", "send").stdout.strip()
    assert new != old
    assert stat.S_IMODE(server.settings.token_file("send").stat().st_mode) == 0o600
    for token in (old, new):
        server.python(job, TOKEN=token, HOME=tmp_path)
    server.cli("tokens", "retire", "send")
    refused = server.python(f"{job}; runmeter.flush(60)", TOKEN=old, HOME=tmp_path, EXIT_WAIT="")
    assert "the token was refused" in refused.stderr
    assert server.rows("SELECT count() FROM runs WHERE job = 'rotated'") == [(2,)]

    for segment in tmp_path.glob("spool/*/*"):
        os.utime(segment, (0, 0))
    seen = findings(server.cli("doctor", "--format", "json", TOKEN=old, HOME=tmp_path, check=False))
    assert (seen["server"][0], seen["spool"][0]) == ("problem", "warning")
    server.cli("flush", TOKEN=new, HOME=tmp_path)
    assert server.rows("SELECT count() FROM runs WHERE job = 'rotated' AND status = 'success'") == [(3,)]
    assert old not in server.output


def test_doctor_reports_on_the_store_and_on_a_misspelt_setting(own_server):
    seen = findings(own_server.cli("doctor", "--format", "json", CLIKHOUSE="x"))
    assert seen["settings"] == ("warning", "RUNMETER_CLIKHOUSE is not a setting. Is it RUNMETER_CLICKHOUSE?")
    assert {seen[check][0] for check in ("spool", "server", "ClickHouse", "migrations")} == {"ok"}
    assert "json or avro" in own_server.cli("doctor", FORMAT="xml", check=False).stdout


def test_metrics_count_what_is_written_and_refused(own_server):
    def scrape():
        families = text_string_to_metric_families(own_server.request("/metrics", scope="read")[1])
        return {sample.name: sample.value for family in families for sample in family.samples}

    before = scrape()
    own_server.send(a_run("measured"))
    own_server.request("/api/v1/events", b"nonsense")
    after = scrape()
    names = ("events_written_total", "refusals_total", "dead_letters", "insert_seconds_count")
    assert [after[f"runmeter_{name}"] - before[f"runmeter_{name}"] for name in names] == [9, 1, 1, 2]
    assert own_server.request("/readyz", scope=None) == (200, {"clickhouse": True})


def test_a_backup_restores_whole_into_an_embedded_store_and_moves_to_a_server(
    own_server, clickhouse, tmp_path
):
    own_server.send(a_run("backed-up"))
    own_server.request("/api/v1/events", b"\xff\x00 binary")
    expected = everything(own_server.sql)
    own_server.cli("backup", first := tmp_path / "first.zip")
    assert stat.S_IMODE(first.stat().st_mode) == 0o600
    assert "Stop it" in own_server.cli("restore", first, check=False).stderr

    stopped = Server(tmp_path / "stopped")
    stopped.cli("restore", first)
    Tokens(stopped.settings)
    stopped.settings.served_url_file.write_text(stopped.url)  # as a server leaves it
    stopped.cli("backup", second := tmp_path / "second.zip")
    (stopped.home / "runmeter.toml").write_text("[unfinished")
    seen = findings(stopped.cli("doctor", "--format", "json", check=False))
    assert [seen[check][0] for check in ("server", "migrations", "runmeter.toml")] == [
        "problem",
        "ok",
        "problem",
    ]
    with closing(Warehouse(Settings({"CLICKHOUSE": clickhouse}))) as moved:
        for _ in range(2):
            with second.open("rb") as file:
                restore(moved, file)
        assert everything(lambda query: run_sql(moved, query).data) == expected
        assert store_id(moved) not in str(own_server.rows("SELECT id FROM migrations"))


@pytest.mark.parametrize("harm", ["cut", "flipped", "newer"])
def test_a_bad_backup_is_refused_before_anything_is_written(own_server, warehouse, tmp_path, harm):
    own_server.send(a_run("backed-up"))
    with (path := tmp_path / "backup.zip").open("wb") as file:
        http_client.download(own_server.settings, "admin", "/api/v1/backup", file, 60)
    content = bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        manifest, events = json.loads(archive.read("manifest.json")), archive.getinfo("events.native")
    content[events.header_offset + events.compress_size // 2] ^= 0xFF
    path.write_bytes(content[:-30] if harm == "cut" else content)
    if harm == "newer":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("manifest.json", json.dumps({**manifest, "migrations": ["9999_future"]}))
    with pytest.raises(BackupError, match=r"damaged|not a whole|newer"), path.open("rb") as file:
        restore(warehouse, file)
    assert warehouse.select("SELECT 1 FROM run_folds") == []
