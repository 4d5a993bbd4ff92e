"""An idle watch asks ClickHouse nothing until something can have changed."""

from runmeter_watch.service import REST_ALONE
from tests.support.store import put
from tests.watch.rig import HOUR, MINUTE, SECOND, micros, run


def seconds_until_it_wakes(rig):
    began = rig.now
    while not rig.watch.has_work():
        rig.now += SECOND
    return (rig.now - began) / SECOND


def test_it_rests_until_events_are_stored_and_then_until_their_alert_is_due(watching):
    rig = watching()
    assert seconds_until_it_wakes(rig) == REST_ALONE / SECOND
    rig.watch.check()
    put(rig.warehouse, run("load", rig.now, "failure"), at=micros(rig.now))
    rig.watch.events_stored = True
    for _ in range(2):  # the second finds that no backlog is left
        assert rig.watch.has_work()
        rig.watch.check()
    assert seconds_until_it_wakes(rig) == 5


def test_it_wakes_for_a_schedule_and_stays_awake_until_ingestion_has_passed_it(watching):
    rig = watching('[[jobs]]\nname = "load"\nschedule = "0 1 * * *"\ngrace = "1m"')
    rig.wait(HOUR + MINUTE - 3 * SECOND)
    assert seconds_until_it_wakes(rig) == 3
    rig.watch.check()
    assert (rig.open(), rig.watch.has_work()) == ([], True)
    rig.wait(SECOND)
    assert (rig.open(), rig.watch.has_work()) == ([("missed", "load")], False)


def test_it_wakes_when_a_run_would_be_lost(watching):
    rig = watching()
    rig.send(run("load", rig.now, None, heartbeat_s=15))
    rig.wait(72 * SECOND)
    assert seconds_until_it_wakes(rig) == 3


def test_it_wakes_when_the_clock_is_set_back(watching):
    rig = watching()
    rig.now -= HOUR
    assert rig.watch.has_work()
