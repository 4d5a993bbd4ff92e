"""A run that cannot be judged costs that run alone."""

import json
import random

import pytest

from runmeter_server.admin.dismissals import dismiss
from runmeter_warehouse import records
from runmeter_warehouse.errors import StatementRefused, WarehouseError
from runmeter_watch import monitor, service, trees
from runmeter_watch.incidents.tracker import IncidentTracker
from runmeter_watch.rules import evaluator, history
from tests.support.store import put
from tests.watch.rig import DAY, HOUR, later, micros, run

CONFIG = """
    [[jobs]]
    name = "*"
    balances = ["read = written"]
    [subscriptions.log]
    file = "runs.jsonl"
    at = "end"
"""


def raise_for(monkeypatch, owner, name, run_id, error=None):
    """Whenever an argument mentions the run, and only once the real work is done."""
    real = getattr(owner, name)

    def faulty(*arguments, **options):
        result = real(*arguments, **options)
        if f"run_id='{run_id}'" in repr((arguments, result)):
            raise error or ZeroDivisionError("on purpose")
        return result

    monkeypatch.setattr(owner, name, faulty)


def passed_on(rig):
    rig.drain()
    return {json.loads(line)["run_id"] for line in (rig.home / "runs.jsonl").read_bytes().splitlines()}


def test_runs_dated_in_hundreds_of_quarters_are_all_judged(watching):
    rig = watching(notify=False)
    rig.send(*(run("backfill", rig.now - n * 91 * DAY) for n in range(400)), run("load", rig.now, "failure"))
    assert (rig.open(), rig.letters()) == ([("failed", "load")], [])


# Each stage, with the status of a run that reaches it.
STAGES = [
    (records, "look_up", "failure"),
    (trees.RunTrees, "ancestors", "failure"),
    (evaluator, "check_balance", "success"),
    (history.History, "add", "success"),
    (IncidentTracker, "report", "failure"),
    (monitor, "render", "failure"),
    (monitor.RunMonitor, "_recheck", None),
    (service, "alert_for", "failure"),
]


@pytest.mark.slow
def test_whichever_stage_raises_for_one_run_the_others_are_judged_and_passed_on(watching, monkeypatch, hook):
    rig, draw, others = watching(CONFIG), random.Random(1), set()
    for number, (owner, name, status) in enumerate(STAGES):
        batch = [run(f"job{number}", rig.now, "failure"), run("fine", rig.now)]
        others |= {one.run.id for one in batch}
        batch.insert(draw.randrange(3), run(f"bad{number}", rig.now, status, id=f"bad{number}"))
        with monkeypatch.context() as faults:
            raise_for(
                faults, owner, name, f"bad{number}", draw.choice([None, StatementRefused("on purpose")])
            )
            rig.send(*batch)
            assert rig.told().count(f"job{number} failed") == 1, name
    assert [origin for origin, reason in rig.letters() if "on purpose" in reason] == [
        f"watch, run bad{number}" for number in range(len(STAGES))
    ]
    assert passed_on(rig) >= others
    # Of the chosen runs, only the last was judged before it failed.
    failed = [("failed", job) for job in ("bad7", *(f"job{n}" for n in range(len(STAGES))))]
    assert rig.open() == [*failed, ("unjudged", "")]
    assert {one["occurrences"] for one in rig.incidents()} == {1}
    assert rig.told().count("runmeter cannot judge a run") == 1


@pytest.mark.slow
def test_it_is_a_dead_letter_once_spares_its_children_and_is_judged_on_a_retry(watching, monkeypatch):
    rig = watching(CONFIG)
    with monkeypatch.context() as faults:
        for module in (monitor, trees):
            raise_for(faults, module, "fetch_runs", "bad")
        rig.send(run("top", rig.now, "failure", id="bad"), run("child", rig.now, id="child", parent_id="bad"))
        rig.restart()
        [incident] = rig.incidents()
        assert (incident["kind"], incident["run_id"], incident["summary"]) == (
            "unjudged",
            "bad",
            "1 run could not be judged (see `runmeter dead-letters`): "
            "runmeter failed on this: ZeroDivisionError('on purpose')",
        )
        assert (passed_on(rig), len(rig.letters())) == ({"child"}, 1)
        dismiss(rig.warehouse, {incident["id"]})
        rig.restart()
        rig.wait(HOUR)
        assert rig.open() == []
        rig.retry()
        assert (rig.open(), len(rig.letters())) == ([("unjudged", "")], 1)
    rig.retry()
    assert (rig.open(), rig.letters(), passed_on(rig)) == ([("failed", "top")], [], {"child", "bad"})


def test_its_dead_letter_goes_when_later_events_let_it_be_judged(watching, monkeypatch):
    rig = watching(notify=False)
    raise_for(monkeypatch, monitor.RunMonitor, "_recheck", "bad")
    rig.send(started := run("load", rig.now, None, id="bad"))
    assert (rig.open(), rig.note(started)) == ([("unjudged", "")], [monitor.UNJUDGED])
    rig.wait(HOUR)
    rig.send(later(started, rig.now, status="failure"))
    assert (rig.open(), rig.letters(), rig.note(started)) == ([("failed", "load")], [], [])


def test_an_outage_makes_no_dead_letters(watching, monkeypatch):
    rig = watching(notify=False)
    put(rig.warehouse, run("load", rig.now, "failure", id="good"), at=micros(rig.now))
    with monkeypatch.context() as faults:
        raise_for(faults, records, "look_up", "good", WarehouseError("connection refused"))
        with pytest.raises(WarehouseError):
            rig.watch.check()
    rig.restart()
    assert (rig.open(), rig.letters()) == ([("failed", "load")], [])
