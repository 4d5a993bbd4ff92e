"""Runs passed on to other systems, and notifications."""

import email
import email.policy
import json
import sqlite3
from contextlib import closing

import pytest
from aiosmtpd.controller import Controller
from click.testing import CliRunner

from runmeter_cli.local_kafka import free_port
from runmeter_cli.main import main
from runmeter_warehouse.tables import mutate
from runmeter_watch.delivery import worker
from tests.support.mariadb import program, running_mariadb
from tests.support.server import eventually
from tests.support.store import put, rows
from tests.watch.rig import DAY, HOUR, IMPORTED, MINUTE, SECOND, later, micros, run


def lines(rig, name="runs.jsonl"):
    rig.drain()
    path = rig.home / name
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def troubles(rig):
    rig.watch.check()
    return [one["summary"] for one in rig.incidents() if one["kind"] == "delivery"]


def cli(home, *arguments):
    return CliRunner().invoke(main, arguments, env={"RUNMETER_HOME": str(home)})


def test_start_interval_and_end_each_come_once(watching):
    rig = watching('[subscriptions.log]\nfile = "runs.jsonl"\nevery = "1m"', notify=False)
    rig.send(started := run("load", rig.now, None, meters={"read": 5}, id="r1"))
    rig.wait(59 * SECOND)
    rig.wait(SECOND)
    rig.send(later(started, rig.now, "meter", label="read", count=80))
    rig.wait(MINUTE)
    rig.send(later(started, rig.now, status="success"))
    rig.drain()
    rig.restart()
    rig.send(started)
    rig.wait(HOUR)
    notices = lines(rig)
    assert [(one["event"], one["status"], one["meters"]) for one in notices] == [
        ("start", "running", {"read": 5}),
        ("interval", "running", {"read": 5}),
        ("interval", "running", {"read": 80}),
        ("end", "success", {"read": 80}),
    ]
    assert len({one["id"] for one in notices}) == 4
    assert notices[-1]["duration_ms"] == 120_000
    assert "steps" not in notices[-1]


def test_a_lost_run_ends_as_lost_and_again_when_it_turns_up(watching):
    rig = watching('[subscriptions.log]\nfile = "runs.jsonl"\nat = "end"', notify=False)
    rig.send(started := run("load", rig.now, None, heartbeat_s=15))
    rig.wait(HOUR)
    rig.send(later(started, rig.now, status="success"))
    assert [one["status"] for one in lines(rig)] == ["lost", "success"]


@pytest.mark.parametrize("heartbeat_s", [15, None])
def test_a_lost_runs_message_that_is_published_again_changes_nothing(watching, heartbeat_s):
    rig = watching('[subscriptions.log]\nfile = "runs.jsonl"')
    started = run("load", rig.now, None, heartbeat_s=heartbeat_s)
    for _ in range(2):
        rig.send(started)
        rig.wait(25 * HOUR)
        assert rig.told() == ["load is lost"]
    assert [one["status"] for one in lines(rig)] == ["running", "lost"]


def test_chosen_jobs_step_detail_and_place_in_the_tree(watching):
    config = """
        [subscriptions.log]
        file = "runs.jsonl"
        jobs = ["load[*"]
        projects = "billing"
        at = ["end"]
        steps = true
        [subscriptions.off]
        enabled = false
        file = "off.jsonl"
    """
    rig = watching(config, notify=False)
    step = {"kind": "step_end", "step": "extract", "status": "success", "duration_us": 2_000_000}
    facts = {"events": [step], "meters": {"extract/read": 7}, "params": {"day": 4}, "parent_alias": "p"}
    rig.send(
        run("night", rig.now, project="billing", id="top", alias="p"),
        run("load[1]", rig.now, project="billing", **facts),
        run("load[2]", rig.now, project="sales"),
    )
    [notice] = lines(rig)
    assert (notice["job"], notice["parent_id"], notice["root_id"]) == ("load[1]", "top", "top")
    assert notice["parameters"] == {"day": 4}
    assert [(one["step"], one["duration_ms"], one["meters"]) for one in notice["steps"]] == [
        ("extract", 2000, {"read": 7})
    ]
    assert lines(rig, "off.jsonl") == []


def test_a_run_too_large_for_a_message_loses_only_its_detail(watching):
    rig = watching('[subscriptions.log]\nfile = "runs.jsonl"\nat = "end"', notify=False)
    rig.send(run("wide", rig.now, meters={f"a{n:03000}": n for n in range(200)}))
    wide = run("wide", rig.now, meters={f"b{n:03000}": n for n in range(200)}, id="w2")
    more = run("wide", rig.now, meters={f"c{n:03000}": n for n in range(200)}, id="w2")
    more.emitter = 2
    rig.send(wide, more)
    assert [(one["status"], one.get("truncated"), "meters" in one) for one in lines(rig)] == [
        ("success", None, True),
        ("success", True, False),
    ]


def test_a_name_that_an_older_store_took_at_any_length_is_cut_to_fit(watching):
    rig = watching('[subscriptions.log]\nfile = "runs.jsonl"\nat = "end"', notify=False)
    put(rig.warehouse, run("load", rig.now, "failure"), at=micros(rig.now))
    huge = ", ".join(f"{name} = repeat('é', 300000)" for name in ("parent_id", "root_id", "host", "user"))
    mutate(rig.warehouse, "run_folds", f"UPDATE {huge}", "1")
    rig.watch.check()
    [notice] = lines(rig)
    assert (notice["parent_id"], notice["host"]) == ("é" * 2048, "é" * 4096)
    assert rig.open() == [("failed", "load")]


def test_history_is_recorded_but_sets_nothing_off(watching, hook):
    config = (
        f'[subscriptions.log]\nfile = "runs.jsonl"\n[subscriptions.hook]\nwebhook = "http://{hook.address}"'
    )
    rig = watching(config, notify=False)
    rig.send(run("load", rig.now - 9 * DAY, details=IMPORTED))
    assert [(one["event"], one["historical"]) for one in lines(rig)] == [("start", True), ("end", True)]
    assert hook.taken == []


def test_a_line_torn_by_a_crash_spoils_no_other(watching, tmp_path):
    (tmp_path / "runs.jsonl").write_text('{"version": 1, "id')
    rig = watching('[subscriptions.log]\nfile = "runs.jsonl"\nat = "end"', notify=False)
    rig.send(run("load", rig.now))
    rig.drain()
    assert json.loads((tmp_path / "runs.jsonl").read_text().splitlines()[1])["job"] == "load"


@pytest.mark.parametrize("own_ddl", [False, True])
def test_a_table_gets_each_notice_once(watching, tmp_path, own_ddl):
    rig = watching('[subscriptions.audit]\ndatabase = "sqlite:///audit.db"\ntable = "job log"', notify=False)
    with closing(sqlite3.connect(tmp_path / "audit.db")) as database:
        if own_ddl:
            database.execute(cli(tmp_path, "watch", "ddl", "audit").output)
        rig.send(run("it's", rig.now, "failure", message="'); DROP TABLE x; --\0é"))
        rig.drain()
        query = 'SELECT event, job, message, ended_at, notice FROM "job log" ORDER BY event'
        stored = database.execute(query).fetchall()
        assert [row[:4] for row in stored] == [
            (event, "it's", "'); DROP TABLE x; --é", "2126-03-04 00:00:00.000000")
            for event in ("end", "start")
        ]
        rig.watch.setup.destinations["subscriptions.audit"].send([row[4] for row in stored])
        assert database.execute(query).fetchall() == stored


@pytest.mark.slow
@pytest.mark.skipif(not program("mariadbd"), reason="MariaDB's server is not installed")
def test_mariadb_takes_long_and_unusual_text(watching):
    with running_mariadb("--innodb-log-file-size=8M") as mariadb, closing(mariadb.connect()) as connection:
        cursor = connection.cursor()
        cursor.execute("CREATE DATABASE audit CHARACTER SET latin1")
        rig = watching(f'[subscriptions.a]\ndatabase = "{mariadb.url("audit")}"\nat = "end"', notify=False)
        rig.send(run("🧾" * 300, rig.now, params={"ids": "x" * 100_000}))
        rig.drain()
        cursor.execute("SELECT job, duration_ms, JSON_VALUE(notice, '$.job') FROM audit.runmeter_runs")
        assert cursor.fetchall() == (("🧾" * 255, 60_000, "🧾" * 300),)


def test_a_function_is_called_again_until_it_returns(watching, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import pathlib, sys\n"
        "here = pathlib.Path(__file__).parent\n"
        "async def on_run(notice):\n"
        "    if not (here / 'ready').exists():\n"
        "        sys.exit('not ready')\n"
        "    (here / 'got').write_text(notice['job'])\n"
    )
    rig = watching('[subscriptions.mine]\nfunction = "mine.py:on_run"', notify=False)
    rig.send(run("load", rig.now))
    eventually(lambda: troubles(rig), ["subscriptions.mine failed: SystemExit: not ready"])
    (tmp_path / "ready").touch()
    eventually(lambda: troubles(rig), [])
    assert (tmp_path / "got").read_text() == "load"


@pytest.mark.parametrize("status", [500, 302])
def test_a_broken_webhook_shows_holds_up_no_other_and_catches_up_after_a_restart(
    watching, hook, monkeypatch, status
):
    monkeypatch.setenv("HOOK_TOKEN", "s3cr3t")
    config = f"""
        [subscriptions.hook]
        webhook = "http://{hook.address}/in"
        headers = {{ Authorization = "Bearer ${{HOOK_TOKEN}}" }}
        at = "end"
        [subscriptions.log]
        file = "runs.jsonl"
    """
    hook.status = status
    rig = watching(config, notify=False)
    rig.send(*(run(f"job{n}", rig.now - (9 - n) * SECOND) for n in range(3)))
    assert eventually(lambda: troubles(rig))[0].startswith(f"subscriptions.hook failed: it answered {status}")
    eventually(lambda: (rig.home / "runs.jsonl").exists())
    rig.restart()
    assert len(troubles(rig)) == 1
    hook.status = 200
    rig.drain()
    assert [one["job"] for one in hook.taken] == ["job0", "job1", "job2"]
    assert hook.tried[0] == hook.taken[0]
    assert (hook.headers[0]["Idempotency-Key"], hook.headers[0]["Authorization"]) == (
        hook.taken[0]["id"],
        "Bearer s3cr3t",
    )
    assert troubles(rig) == []


def test_a_destination_that_hangs_shows_and_holds_up_nothing(watching, hook):
    hook.gate.clear()
    rig = watching(f'[subscriptions.hook]\nwebhook = "http://{hook.address}"', notify=False)
    rig.send(run("first", rig.now))
    eventually(lambda: hook.tried)
    rig.wait(2 * MINUTE)
    rig.send(run("second", rig.now, "failure"))
    assert rig.open() == [("delivery", ""), ("failed", "second")]
    hook.gate.set()
    eventually(lambda: troubles(rig), [])
    assert len(hook.taken) == 4


def test_what_was_delivered_is_dropped_from_the_store(watching, monkeypatch):
    monkeypatch.setattr(worker, "FIRST_PRUNE_S", 0)
    rig = watching('[subscriptions.log]\nfile = "runs.jsonl"', notify=False)
    rig.send(run("load", rig.now))
    eventually(lambda: rows(rig.warehouse, "SELECT count() FROM outbox"), [(0,)])
    rig.restart()
    rig.send(run("next", rig.now))
    assert [one["job"] for one in lines(rig)] == ["load", "load", "next", "next"]


def test_secrets_show_in_neither_status_nor_the_log(watching, monkeypatch, logged):
    monkeypatch.setenv("PASSWORD", "hunter2")
    nowhere = f"127.0.0.1:{free_port()}"
    config = f"""
        [subscriptions.hook]
        webhook = "http://me:${{PASSWORD}}@{nowhere}/services/T0KEN-in-path?sig=SIGNATURE"
        [subscriptions.table]
        database = "mysql://me:${{PASSWORD}}@{nowhere}/runs"
        [notify.chat]
        url = "json://me:${{PASSWORD}}@{nowhere}/T0KEN-in-path"
    """
    rig = watching(config, notify=False)
    rig.send(run("load", rig.now, "failure"))
    rig.wait(MINUTE)
    eventually(lambda: len(troubles(rig)), 3)
    shown = str(troubles(rig)) + logged.getvalue()
    assert "Connection refused" in shown
    assert not any(secret in shown for secret in ("hunter2", "T0KEN", "SIGNATURE"))


class Inbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(
            (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
        )
        return "250 OK"


@pytest.fixture
def mail():
    controller = Controller(Inbox(), "127.0.0.1", free_port(), ready_timeout=60)
    controller.start()
    yield controller
    controller.stop()


def test_mail_has_the_cause_as_text_and_goes_to_those_who_want_it(watching, mail):
    address = f"mailto://127.0.0.1:{mail.port}?from=runmeter@example.com&to="
    config = f"""
        [notify.billing]
        url = "{address}billing@example.com"
        projects = ["billing"]
        [notify.schedulers]
        url = "{address}ops@example.com"
        kinds = ["missed"]
    """
    rig = watching(config, notify=False)
    rig.send(
        run(
            "load\r\nBcc: x@example.com",
            rig.now,
            "failure",
            message="<b>naïve</b>",
            project="billing",
            id="r1",
        ),
        run("other", rig.now, "failure", project="sales"),
    )
    rig.told()
    [(recipients, message)] = mail.handler
    assert recipients == ["billing@example.com"]
    assert message["Subject"] == "billing/load Bcc: x@example.com failed"
    assert message.get_content_type() == "text/plain"
    assert "<b>naïve</b>" in message.get_content()
    assert "http://127.0.0.1:8470/runs/r1" in message.get_content()

    tried = cli(rig.home, "watch", "test")
    assert (tried.exit_code, tried.output) == (0, "notify.billing: sent\nnotify.schedulers: sent\n")
    assert len(mail.handler) == 3
