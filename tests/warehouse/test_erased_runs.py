"""An erased run takes its tree with it and stays out, while a new run may have the same id."""

import json
import time
from functools import partial

import pytest

from runmeter_schemas.events import Event, Message, RunHeader
from runmeter_streams.write.erasure import apply_retention, apply_tombstones
from runmeter_warehouse.maintenance import retention, tombstones
from runmeter_warehouse.maintenance.tombstone_runs import tombstone_for_replacement, tombstone_runs
from tests.support.samples import DAY, NOW
from tests.support.server import eventually
from tests.support.store import put, rows
from tests.warehouse.searching import columns_with

RANDOM = "0123456789abcdef" * 2
SECOND = 10**6
EARLIER = NOW - 60 * SECOND


def now():
    return time.time_ns() // 1000


def sent(run_id, *kinds, at=EARLIER, seq=0, **header):
    """A run's start and end, or events of these kinds."""
    details = {"log": {"level": "info", "message": "line"}, "run_end": {"status": "failure"}}
    events = [
        Event(seq + n, at + n, kind, **details.get(kind, {}))
        for n, kind in enumerate(kinds or ("run_start", "run_end"))
    ]
    return Message(RunHeader(run_id, **header), events, 7)


def erase(warehouse, *run_ids):
    count = tombstone_runs(warehouse, run_ids)
    apply_tombstones(warehouse)
    return count


def stored(warehouse):
    return {
        run_id for (run_id,) in rows(warehouse, "SELECT run_id FROM runs UNION ALL SELECT run_id FROM events")
    }


@pytest.mark.slow
def test_the_whole_tree_goes_by_id_and_by_alias_and_so_do_late_children(warehouse):
    in_step = Message(RunHeader("top"), [Event(5, EARLIER, "step_start", "s", alias="of a step")], 7)
    put(
        warehouse,
        *(sent("above"), sent("sibling", parent_id="above"), in_step),
        sent("top", "run_start", parent_id="above", alias="nightly"),
        *(sent("child", parent_id="top"), sent("grandchild", parent_id="child")),
        *(sent("by alias", parent_alias="nightly"), sent("by step", parent_alias="of a step")),
        sent("below a gap", parent_id="missing", root_id="top"),
        sent("last month", at=NOW - 30 * DAY, alias="nightly"),
        sent("its child", at=NOW - 30 * DAY, parent_alias="nightly"),
        *(sent("early", parent_id="late"), sent("late", "log", seq=9)),
    )
    assert erase(warehouse, "top") == 6
    others = {"above", "sibling", "last month", "its child"}
    assert stored(warehouse) == others | {"early", "late"}

    put(
        warehouse,
        *(sent("late", at=now(), parent_id="top"), sent("later", at=now(), parent_id="late")),
        sent("late by alias", "run_start", at=now(), parent_alias="nightly", alias="inner"),
        sent("within", at=now(), parent_alias="inner"),
    )
    put(warehouse, sent("late by alias", "log", at=now(), seq=1))
    assert stored(warehouse) == others

    put(warehouse, sent("next", at=now(), alias="nightly"), sent("of next", at=now(), parent_alias="nightly"))
    assert stored(warehouse) == others | {"next", "of next"}


@pytest.mark.parametrize("run_id", [RANDOM, "nightly"])
def test_a_job_that_is_still_running_does_not_bring_its_run_back(warehouse, run_id, caplog):
    put(warehouse, sent(run_id, "run_start"))
    erase(warehouse, run_id)
    put(warehouse, sent(run_id, "run_start"), sent(run_id, "log", at=now(), seq=1))
    put(warehouse, json.dumps({"run_id": run_id, "kind": "lgo"}).encode())
    put(warehouse, sent(run_id, "run_end", at=now(), seq=2))
    put(warehouse, sent(run_id, "log", at=now(), seq=3))
    assert stored(warehouse) == set()
    assert rows(warehouse, "SELECT 1 FROM dead_letters") == []
    assert f"{run_id!r} was erased" in caplog.text


@pytest.mark.parametrize(
    ("run_id", "header", "old", "new", "is_stored"),
    [
        ("nightly", {}, ["run_start"], ["run_start", "log"], True),
        ("nightly", {}, ["run_start", "run_end"], ["log", "run_end"], True),
        (RANDOM, {"source_id": "pid 7"}, ["run_start", "run_end"], ["run_start", "log"], True),
        (RANDOM, {}, ["run_start", "run_end"], ["run_start", "log"], False),
    ],
)
def test_a_new_run_may_have_an_erased_id_unless_it_is_random(warehouse, run_id, header, old, new, is_stored):
    put(warehouse, erased := sent(run_id, *old, seq=10, **header))
    erase(warehouse, run_id)
    put(warehouse, sent(run_id, *new, at=now(), **header), sent("child", at=now() + 9, parent_id=run_id))
    put(warehouse, erased)
    apply_retention(warehouse)
    expected = [("child", 2), (run_id, 2)] if is_stored else []
    assert sorted(rows(warehouse, "SELECT run_id, events_received FROM runs")) == sorted(expected)


def test_another_job_that_shared_the_erased_id_goes_on(warehouse):
    put(warehouse, sent("monday", "run_start", job="first"))
    put(warehouse, sent("monday", "run_start", job="second"))
    erase(warehouse, "monday")
    put(warehouse, *(sent("monday", "run_end", at=now(), seq=1, job=job) for job in ("first", "second")))
    assert rows(warehouse, "SELECT run_id, status FROM runs") == [("monday~second", "failure")]


@pytest.mark.slow
def test_replacing_lets_a_run_back_in_and_spares_its_children_and_dead_letters(warehouse):
    tree = [sent(RANDOM, alias="top"), sent("child", parent_alias="top")]
    put(warehouse, *tree, json.dumps({"run_id": RANDOM, "kind": "lgo"}).encode())
    tombstone_for_replacement(warehouse, [RANDOM])
    apply_tombstones(warehouse)
    assert (stored(warehouse), rows(warehouse, "SELECT count() FROM dead_letters")) == ({"child"}, [(1,)])
    put(warehouse, *tree)
    erase(warehouse, RANDOM)
    put(warehouse, *tree)
    assert stored(warehouse) == set()
    tombstone_for_replacement(warehouse, [RANDOM, "child"])
    put(warehouse, *tree)
    apply_retention(warehouse)
    assert stored(warehouse) == {RANDOM, "child"}


def test_an_expired_run_is_not_repeated_and_its_id_and_younger_children_live_on(warehouse):
    put(warehouse, old := sent("nightly", at=NOW - 40 * DAY), at=NOW - 40 * DAY)
    put(warehouse, sent("child", parent_id="nightly"))
    retention.keep(warehouse, "runs", 30)
    apply_retention(warehouse)
    put(warehouse, old)
    assert stored(warehouse) == {"child"}
    put(warehouse, sent("nightly"))
    assert stored(warehouse) == {"child", "nightly"}


def test_a_batch_asks_as_little_however_many_tombstones_there_are(warehouse):
    def rows_read_for_a_batch(run_id):
        put(warehouse, sent("first"))
        before = rows(warehouse, selected)
        put(warehouse, sent(run_id))
        return rows(warehouse, selected)[0][0] - before[0][0]

    if not warehouse.embedded:
        pytest.skip("a server counts other queries too")
    selected = "SELECT value FROM system.events WHERE event = 'SelectedRows'"
    tombstones.write_tombstones(warehouse, "run", [{"run_id": f"erased {n}"} for n in range(200_000)])
    # ClickHouse reads 8,192 rows at least, before the write and after it.
    assert rows_read_for_a_batch("new") < 4 * 8192
    assert stored(warehouse) == {"first", "new"}


def test_the_command_names_the_run_and_its_children_and_the_jobs_name_leaves_the_watch(server, unique):
    job, child = f"{unique}-job", f"{unique}-child"
    ids = [f"{digit}{unique[1:]}" for digit in "123"]
    ended_well = sent(ids[0], at=now() - 9 * SECOND, job=job)
    ended_well.events[-1].status = "success"
    server.send(
        ended_well, sent(ids[1], at=now(), job=job), sent(ids[2], at=now(), job=child, parent_id=ids[1])
    )
    places = partial(columns_with, server.rows, unique)
    eventually(lambda: {"watched_jobs.job", "incident_records.job"} <= places())

    said = server.cli("erase", job, input="y\n").stdout
    assert f"Run {ids[1]} of {job}" in said
    assert f"With 1 child run(s), at every depth, of {child}\nErase 2 run(s)?" in said
    assert columns_with(server.rows, child) == set()
    assert f"Run {ids[0]} of {job}" in server.cli("erase", job, "--yes").stdout
    assert places() == set()
    server.send(sent(later := f"4{unique[1:]}", at=now()))
    server.expect(f"SELECT count() > 0 FROM watched_runs WHERE run_id = '{later}'", [(1,)])
    assert places() == set()
