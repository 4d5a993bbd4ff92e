"""The watch inside `up` and `worker`, on real Kafka, seen through the commands."""

import json
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from runmeter_common.settings import Settings
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.migrate import migrate
from runmeter_watch import leadership, service
from tests.support.server import RUNMETER, environment, eventually
from tests.support.store import put, rows
from tests.watch.rig import HOUR, run

AGENT = Path(__file__).parents[2] / "examples" / "faust_agent.py"


def configured(home, text):
    home.mkdir(exist_ok=True)
    (home / "runmeter.toml").write_text(text)
    return home


def test_status_through_a_failure_a_dismissal_and_a_stop(launch, tmp_path, hook):
    home = configured(tmp_path / "home", '[notify.team]\nurl = "json://${RUNMETER_HOOK}/alerts"')
    server = launch(home=home, HOOK=hook.address)
    assert server.cli("status").stdout.startswith("Nothing needs attention.")

    code = "import runmeter\nwith runmeter.run('load', project='billing'): raise OSError('disk \\x1b[2Jfull')"
    server.python(code, check=False, EXIT_WAIT=60)
    server.expect("SELECT job FROM incidents", [("load",)])
    server.expect("SELECT last_stored_at IS NOT NULL FROM watch_position", [(1,)])
    status = server.cli("status", check=False)
    assert status.returncode == 1
    assert "billing/load" in status.stdout
    assert "OSError: disk \\x1b[2Jfull" in status.stdout
    assert "Last event stored at" in status.stdout
    [incident] = json.loads(server.cli("status", "--format", "json", check=False).stdout)
    [alert] = eventually(lambda: hook.taken)
    assert f"{server.url}/runs/{incident['run_id']}" in alert["message"]

    assert "no open incident has the id 'nope'" in server.cli("dismiss", "nope", check=False).stderr
    assert server.request("/api/v1/dismiss", {"ids": [incident["id"]]}, "read")[0] == 403
    server.cli("dismiss", incident["id"])
    assert server.cli("status", "--format", "json").stdout == "[]\n"

    assert server.stop() == 0
    assert "WARNING" not in server.output
    stopped = server.cli("status", "--format", "json", check=False)
    assert (stopped.returncode, [one["kind"] for one in json.loads(stopped.stdout)]) == (1, ["lag"])


@pytest.mark.slow
def test_a_bad_file_stops_up_at_the_start(tmp_path):
    configured(tmp_path, '[[jobs]]\nname = "load"\ngrace = 10')
    done = subprocess.run(
        [*RUNMETER, "up", "--port", "0"],
        env=environment(HOME=tmp_path),
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert "jobs['load'].grace must be a duration" in done.stderr


def test_servers_that_share_a_store_with_no_kafka_take_turns(clickhouse, tmp_path, monkeypatch):
    with ExitStack() as stack:
        candidates = []
        for name in "ab":
            settings = Settings({"HOME": str(tmp_path / name), "CLICKHOUSE": clickhouse})
            migrate(warehouse := stack.enter_context(closing(Warehouse(settings))))
            candidates.append(leadership.Leadership(settings, warehouse, None))
            stack.callback(candidates[-1].resign)
        first, second = candidates
        monkeypatch.setattr(leadership, "LEASE", HOUR)
        first.check()
        # More ids than fit one request.
        put(warehouse, *(run("load", datetime.now(UTC), "failure", id=f"{n:0250}") for n in range(300)))
        second.check()
        assert rows(warehouse, "SELECT occurrences FROM incidents") == []
        with monkeypatch.context() as expired:
            expired.setattr(leadership, "LEASE", -HOUR)
            second.check()
        first.check()
        assert (first.watch, rows(warehouse, "SELECT occurrences FROM incidents")) == (None, [(300,)])


def test_a_resting_leader_wakes_when_it_is_told_of_a_batch_and_not_once_it_is_closed(warehouse, monkeypatch):
    monkeypatch.setattr(service, "REST_ALONE", HOUR)
    monkeypatch.setattr(service, "REST_SHARED", HOUR)
    with closing(leadership.Leadership(warehouse.settings, warehouse, lambda: True)) as leader:
        leader.check()
        put(warehouse, run("load", datetime.now(UTC), "failure"))
        leader.check()
        assert rows(warehouse, "SELECT job FROM incidents") == []
        leader.on_batch_stored(2)
        leader.check()
        assert rows(warehouse, "SELECT job FROM incidents") == [("load",)]
    leader.check()
    assert leader.watch is None


def test_a_leader_revoked_in_mid_check_does_not_overwrite_its_successor(warehouse, monkeypatch):
    slow, successor = (leadership.Leadership(warehouse.settings, warehouse, lambda: True) for _ in range(2))
    put(warehouse, run("load", datetime.now(UTC), "failure", id="first"))
    slow.check()
    put(warehouse, run("load", datetime.now(UTC), "failure", id="second"))
    process = slow.watch.monitor.process

    def process_during_a_handover(*arguments):
        seen = process(*arguments)
        slow.on_revoke()
        put(warehouse, run("load", datetime.now(UTC), "failure", id="third"))
        successor.check()
        return seen

    monkeypatch.setattr(slow.watch.monitor, "process", process_during_a_handover)
    slow.check()
    successor.resign()
    assert (slow.watch, rows(warehouse, "SELECT occurrences FROM incidents")) == (None, [(3,)])


def test_one_worker_of_a_group_watches_another_takes_over_and_a_faust_agent_follows(
    launch, kafka, clickhouse, unique, tmp_path
):
    shared = {"KAFKA": kafka, "CLICKHOUSE": clickhouse, "KAFKA_SESSION_TIMEOUT_MS": 6000}
    config = f'[subscriptions.log]\nfile = "runs.jsonl"\nat = "end"\njobs = "{unique}"'
    workers = [
        launch("worker", home=configured(tmp_path / name, config), wait=False, **shared) for name in "ab"
    ]
    server = launch("serve", **shared)

    def delivered(worker):
        path = worker.home / "runs.jsonl"
        return [json.loads(line)["run_id"] for line in path.read_text().splitlines()] if path.exists() else []

    def fail_a_run():
        run_id = uuid.uuid4().hex
        server.send(run(unique, datetime.now(UTC), "failure", message="disk full", id=run_id))
        return eventually(lambda: [worker for worker in workers if run_id in delivered(worker)])

    output = tmp_path / "agent.log"
    with output.open("wb") as log:
        agent = subprocess.Popen(
            [sys.executable, AGENT, "worker"],
            env=environment(KAFKA=kafka),
            cwd=tmp_path,
            stdout=log,
            stderr=log,
        )
    try:
        for worker in workers:
            worker.wait_until_ready()
        fail_a_run()
        [leader] = fail_a_run()
        leader.stop(signal.SIGKILL)
        assert fail_a_run() == [worker for worker in workers if worker is not leader]
        server.expect(f"SELECT occurrences FROM incidents WHERE job = '{unique}'", [(3,)])
        eventually(lambda: f"{unique} ended in failure (3 in a row): disk full" in output.read_text())
    finally:
        agent.kill()
        agent.wait()
    eventually(lambda: server.rows("SELECT 1 FROM gateway_spells"))
