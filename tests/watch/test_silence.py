"""Lost, overtime and missed runs, which are judged by how far ingestion has got."""

from datetime import UTC, datetime

import pytest

from runmeter_streams.watermark import GatewayHeartbeat, Watermark
from tests.support.store import put, rows
from tests.watch.rig import DAY, HOUR, MINUTE, MONDAY, SECOND, later, micros, run

NIGHTLY = '[[jobs]]\nname = "load"\nschedule = "30 2 * * *"\ngrace = "10m"\n'


def test_a_run_is_lost_when_its_heartbeats_stop_and_a_late_event_corrects_that(watching):
    rig = watching()
    rig.send(started := run("load", rig.now, None, heartbeat_s=15, host="etl1"))
    rig.wait(MINUTE)
    rig.send(later(started, rig.now, "heartbeat"))
    rig.wait(MINUTE)
    assert rig.open() == []
    rig.restart()
    rig.wait(20 * SECOND)
    assert [one["summary"] for one in rig.incidents()] == [
        "its heartbeats stopped on etl1 since 2126-03-04 00:01 UTC"
    ]
    assert rig.told() == ["load is lost"]
    rig.send(later(started, rig.now, status="success"))
    assert rig.told() == ["load is lost", "Corrected by late events: load is lost"]
    assert rig.open() == []


def test_a_lost_run_that_turns_out_to_have_failed_is_not_called_corrected(watching):
    rig = watching()
    rig.send(started := run("load", rig.now, None))
    rig.wait(23 * HOUR)
    assert rig.open() == []
    rig.wait(2 * HOUR)
    assert rig.told() == ["load is lost"]
    rig.send(later(started, rig.now, status="failure"))
    assert (rig.open(), rig.told()) == ([("failed", "load")], ["load is lost", "load failed"])


def test_a_run_over_its_time_limit_alerts_once_and_recovers_with_a_quick_one(watching):
    rig = watching('[[jobs]]\nname = "load_*"\ntime_limit = "1h"')
    rig.send(slow := run("load_a", rig.now, None), run("other", rig.now, None))
    rig.wait(59 * MINUTE)
    assert rig.open() == []
    rig.wait(2 * MINUTE)
    assert rig.told() == ["load_a is over its time limit"]
    rig.send(later(slow, rig.now, status="success"))
    assert [one["summary"] for one in rig.incidents()] == [
        "took 1 h 01 min, past its time limit of 1 h 00 min"
    ]
    rig.wait(HOUR)
    rig.send(run("load_a", rig.now))
    assert rig.told() == ["load_a is over its time limit", "Resolved: load_a is over its time limit"]


def test_a_missed_run_is_noticed_after_its_grace_with_nothing_arriving(watching):
    rig = watching(NIGHTLY)
    rig.wait(2 * HOUR + 39 * MINUTE)
    assert rig.open() == []
    rig.wait(MINUTE)
    assert [one["summary"] for one in rig.incidents()] == [
        "was due at 2126-03-04 02:30 UTC, and has not started"
    ]
    assert rig.told() == ["load did not start"]
    rig.restart()
    rig.wait(DAY)
    assert [one["occurrences"] for one in rig.incidents()] == [2]
    rig.send(run("load", rig.now, None, project="billing"))
    assert rig.told() == ["load did not start", "Resolved: load did not start"]


def test_a_start_that_arrives_late_withdraws_a_missed_run(watching):
    rig = watching(NIGHTLY)
    rig.wait(3 * HOUR)
    rig.send(run("load", MONDAY - 21 * HOUR))
    assert rig.open() == [("missed", "load")]
    rig.send(run("load", MONDAY + 2 * HOUR + 32 * MINUTE))
    assert rig.closed() == [("missed", "load", "withdrawn")]


def test_only_the_right_run_meets_a_schedule(watching):
    entries = "".join(
        NIGHTLY.replace("load", name) + 'context = "prod"\n' for name in ("early", "test", "ahead")
    )
    rig = watching(entries)
    rig.send(run("ahead", MONDAY + 400 * DAY, context="prod"))
    rig.wait(2 * HOUR + 30 * MINUTE)
    rig.send(run("early", rig.now - MINUTE, context="prod"), run("test", rig.now, context="test"))
    rig.wait(HOUR)
    assert rig.open() == [("missed", "ahead"), ("missed", "test")]


def test_a_new_schedule_knows_runs_from_before_it_and_expects_none_from_before_the_watch(watching):
    rig = watching(now=MONDAY + 2 * HOUR + 31 * MINUTE)
    rig.restart(NIGHTLY)
    rig.wait(HOUR)
    assert rig.open() == []
    rig.restart("")
    rig.wait(23 * HOUR)
    rig.send(run("load", rig.now))
    rig.restart(NIGHTLY)
    rig.wait(HOUR)
    assert rig.open() == []


@pytest.mark.parametrize(
    ("eve", "due"),
    [
        (datetime(2126, 3, 30, 12, tzinfo=UTC), datetime(2126, 3, 31, 1, 0, tzinfo=UTC)),  # 02:30 never comes
        (datetime(2126, 10, 26, 12, tzinfo=UTC), datetime(2126, 10, 27, 0, 30, tzinfo=UTC)),  # it comes twice
    ],
)
def test_a_job_is_due_exactly_once_on_the_nights_that_the_clocks_change(watching, eve, due):
    paris = NIGHTLY + 'timezone = "Europe/Paris"\n'
    rig = watching(paris + paris.replace("load", "absent"), now=eve)
    rig.wait(due - eve + MINUTE)
    rig.send(run("load", rig.now))
    rig.wait(8 * MINUTE)
    assert rig.open() == []
    rig.wait(MINUTE)
    assert rig.open() == [("missed", "absent")]
    for _ in range(3):
        rig.wait(35 * MINUTE)
        rig.restart()
    assert [(one["job"], one["occurrences"]) for one in rig.incidents()] == [("absent", 1)]


def test_an_hour_with_the_workers_stopped_is_one_lag_alert(watching):
    rig = watching(NIGHTLY + NIGHTLY.replace("load", "absent"), now=MONDAY + 2 * HOUR)
    rig.send(beating := run("long", rig.now, None, heartbeat_s=15))
    rig.close()
    rig.now += HOUR
    rig.restart()
    rig.now += MINUTE
    rig.send(run("load", MONDAY + 2 * HOUR + 31 * MINUTE), at=MONDAY + 2 * HOUR + 31 * MINUTE)
    assert rig.open() == [("lag", "")]
    rig.send(later(beating, rig.now, "heartbeat"))
    rig.wait(SECOND)
    assert rig.open() == [("missed", "absent")]
    assert rig.told() == ["runmeter fell behind", "Resolved: runmeter fell behind", "absent did not start"]


def test_runs_that_may_be_waiting_in_a_spool_belong_to_the_lag_incident(watching):
    start = MONDAY + 2 * HOUR
    rig = watching(NIGHTLY, now=start)
    rig.send(ended_meanwhile := run("long", rig.now, None, heartbeat_s=15))
    rig.listened(MONDAY, start)
    rig.close()
    rig.now += HOUR
    rig.listened(rig.now, rig.now + MINUTE)
    rig.restart()
    rig.wait(MINUTE)
    [incident] = rig.incidents()
    assert incident["kind"] == "lag"
    assert "has not heard what became of load, long: run `runmeter flush`" in incident["summary"]
    rig.send(later(ended_meanwhile, start + MINUTE, status="success"), run("load", start + 31 * MINUTE))
    assert rig.open() == []
    assert len(rig.told()) == 2


def test_a_failure_that_waited_out_a_long_outage_is_news(watching):
    rig = watching()
    rig.listened(MONDAY - DAY, MONDAY)
    rig.listened(MONDAY + 3 * DAY, MONDAY + 4 * DAY)
    rig.wait(3 * DAY)
    rig.send(run("load", MONDAY + HOUR, "failure"))
    assert rig.open() == [("failed", "load")]


def test_a_watch_that_has_stopped_shows_as_lag(watching):
    rig = watching(now=datetime.now(UTC) - HOUR)
    assert [(one["id"], one["kind"]) for one in rig.incidents()] == [("lag", "lag")]
    assert rig.warehouse.query("freshness")[0]["lag_s"] >= 3600


class Offsets:
    """What Progress asks of Kafka. test_deployed.py has the real one."""

    def __init__(self):
        self.ends, self.committed = {}, {}

    def end_offsets(self):
        return dict(self.ends)

    def committed_offsets(self, group):
        return self.committed


def test_progress_waits_for_every_partition_and_for_a_gateway(warehouse):
    kafka, now = Offsets(), MONDAY
    progress, gateway = (
        Watermark(warehouse, kafka, "g", lambda: now),
        GatewayHeartbeat(warehouse, kafka, lambda: now),
    )

    def through_after(seconds, *work):
        nonlocal now
        for _ in range(seconds // 20):
            now += 20 * SECOND
            for one in work:
                one()
        [(through,)] = rows(warehouse, "SELECT maxOrNull(through) FROM progress")
        return through and (through - MONDAY).total_seconds()

    assert through_after(40, gateway.beat, progress.check) is None
    assert through_after(20, gateway.beat, progress.check) == 60
    kafka.ends, kafka.committed = {("t", 0): 5, ("t", 1): 5}, {("t", 0): 5, ("t", 1): 4}
    assert through_after(40, gateway.beat, progress.check) == 60
    kafka.committed = kafka.ends
    assert through_after(40, gateway.beat, progress.check) == 140
    assert through_after(120, progress.check) == 140
    assert through_after(60, gateway.beat, progress.check) == 140  # clients are still retrying
    assert through_after(20, gateway.beat, progress.check) == 340


def test_a_write_that_shows_up_after_later_ones_is_not_passed_over(watching):
    rig = watching()
    put(rig.warehouse, run("slow", rig.now, "failure"), at=micros(rig.now))
    with rig.warehouse.client() as client:
        client.command("ALTER TABLE run_folds DETACH PARTITION tuple()")
        rig.send(run("quick", rig.now, "failure"))
        assert rig.open() == [("failed", "quick")]
        client.command("ALTER TABLE run_folds ATTACH PARTITION tuple()")
    rig.wait(SECOND)
    assert rig.open() == [("failed", "quick"), ("failed", "slow")]
