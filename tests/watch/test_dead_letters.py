"""What a destination refuses for good costs that item alone. Its outage costs nothing."""

import json
import random
import sqlite3
from contextlib import closing

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from runmeter_warehouse.maintenance.delete_tombstoned import delete_tombstoned
from runmeter_warehouse.maintenance.tombstone_runs import tombstone_runs
from runmeter_watch.delivery import destinations
from tests.support.server import eventually
from tests.watch.rig import SECOND, run

JOBS = ["a", "bad1", "bad2", "b", "c"]


def send(rig, jobs, status="success"):
    rig.send(*(run(job, rig.now - (99 - n) * SECOND, status, id=job) for n, job in enumerate(jobs)))


def dead_lettered(rig):
    """The runs of the dead letters, once the queues are empty and `status` has the incident."""
    rig.drain()
    rig.watch.check()
    letters = rig.letters()
    reported = [one["summary"] for one in rig.incidents() if one["kind"] == "delivery"]
    assert [f"refused {len(letters)} message" in summary for summary in reported] == [True] * bool(letters)
    return [origin.rpartition(" ")[2] for origin, _ in letters]


def webhook(hook):
    return f'[subscriptions.hook]\nwebhook = "http://{hook.address}"\nat = "end"'


@pytest.mark.parametrize("status", [400, 413, 422])
def test_a_webhook_refuses_some_notices_and_takes_them_on_a_retry(watching, hook, status):
    hook.status = lambda notice: status if "bad" in notice["job"] else 200
    rig = watching(webhook(hook), notify=False)
    send(rig, JOBS)
    assert dead_lettered(rig) == ["bad1", "bad2"]
    assert all(f"it answered {status}" in reason for _, reason in rig.letters())
    hook.status = 200
    rig.retry()
    assert dead_lettered(rig) == []
    assert [one["job"] for one in hook.taken[:3]] == ["a", "b", "c"]
    assert sorted(one["job"] for one in hook.taken[3:]) == ["bad1", "bad2"]


def test_a_webhook_that_takes_nothing_loses_nothing(watching, hook, monkeypatch):
    monkeypatch.setattr("runmeter_watch.delivery.worker.MAX_BACKOFF_S", 0.005)
    hook.status = 400
    rig = watching(webhook(hook), notify=False)
    send(rig, JOBS)
    for status in (400, 401, 403, 404, 429, 503):
        hook.status, tried = status, len(hook.tried)
        eventually(lambda tried=tried, status=status: len(hook.tried) > tried + (30 if status == 400 else 3))
    hook.status = 200
    assert (dead_lettered(rig), [one["job"] for one in hook.taken]) == ([], JOBS)


def test_a_function_that_raises_for_one_run_gets_the_others_once(watching, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def on_run(notice):\n"
        "    if 'bad' in notice['job']:\n"
        "        raise SystemExit('not this one')\n"
        "    with open(__file__ + '.got', 'a') as got:\n"
        "        print(notice['job'], notice['event'], file=got)\n"
    )
    rig = watching('[subscriptions.mine]\nfunction = "mine.py:on_run"', notify=False)
    send(rig, JOBS)
    assert dead_lettered(rig) == ["bad1", "bad1", "bad2", "bad2"]
    assert rig.letters()[0] == ("subscriptions.mine, run bad1", "SystemExit: not this one")
    got = (tmp_path / "mine.py.got").read_text().splitlines()
    assert got == [f"{job} {event}" for job in "abc" for event in ("start", "end")]


def test_a_database_refuses_a_row(watching, tmp_path):
    rig = watching('[subscriptions.audit]\ndatabase = "sqlite:///audit.db"\nat = "end"', notify=False)
    with closing(sqlite3.connect(tmp_path / "audit.db")) as database:
        ddl = rig.watch.setup.destinations["subscriptions.audit"].ddl()
        database.execute(ddl.replace("PRIMARY KEY", "CHECK (job NOT LIKE 'bad%'), PRIMARY KEY"))
        send(rig, JOBS)
        assert dead_lettered(rig) == ["bad1", "bad2"]
        assert "CHECK constraint failed" in rig.letters()[0][1]
        assert database.execute("SELECT job FROM runmeter_runs ORDER BY job").fetchall() == list(zip("abc"))


def test_a_file_that_cannot_be_opened_loses_nothing_and_a_bug_costs_one_notice(
    watching, tmp_path, monkeypatch
):
    def faulty(self, bodies, real=destinations.File.send):
        if any("bad1" in body for body in bodies):
            raise ZeroDivisionError
        return real(self, bodies)

    monkeypatch.setattr(destinations.File, "send", faulty)
    (path := tmp_path / "runs.jsonl").mkdir()
    rig = watching('[subscriptions.log]\nfile = "runs.jsonl"\nat = "end"', notify=False)
    send(rig, JOBS)
    eventually(lambda: "IsADirectoryError" in str(rig.watch.outbox.workers["subscriptions.log"].error))
    path.rmdir()
    assert dead_lettered(rig) == ["bad1"]
    assert [json.loads(line)["job"] for line in path.read_text().splitlines()] == ["a", "bad2", "b", "c"]


def test_a_service_refuses_one_alert_of_a_digest(watching, hook):
    hook.status = lambda alert: 400 if "bad failed" in str(alert) else 200
    rig, jobs = watching(), [f"job{n}" for n in range(8)]
    send(rig, [*jobs[:3], "bad", *jobs[3:]], "failure")
    rig.told()
    assert dead_lettered(rig) == ["bad"]
    assert [str(hook.taken).count(f"{job} failed") for job in jobs] == [1] * len(jobs)


def test_the_dead_letters_of_an_erased_run_go_with_it(watching, hook):
    hook.status = 422
    rig = watching(webhook(hook))
    send(rig, ["gone", "kept"], "failure")
    rig.told()
    assert len(rig.letters()) == 4
    tombstone_runs(rig.warehouse, ["gone"])
    delete_tombstoned(rig.warehouse)
    assert [origin for origin, _ in rig.letters()] == [
        "notify.team, run kept",
        "subscriptions.hook, run kept",
    ]


def test_a_topic_refuses_a_large_notice(watching, kafka, unique):
    admin = AdminClient({"bootstrap.servers": kafka})
    admin.create_topics([NewTopic(unique, 1, config={"max.message.bytes": "5000"})])[unique].result(60)
    rig = watching(f'[subscriptions.runs]\nkafka = "{unique}"\nat = "end"', notify=False, KAFKA=kafka)
    noise = random.Random(1).randbytes(20_000).hex(" ", 4)
    rig.send(run("a", rig.now), run("bad", rig.now, params={"noise": noise}, id="bad"), run("b", rig.now))
    assert dead_lettered(rig) == ["bad"]
    assert "too large" in rig.letters()[0][1]
    end = admin.list_offsets({TopicPartition(unique, 0): OffsetSpec.latest()})
    assert [answer.result(60).offset for answer in end.values()] == [2]
