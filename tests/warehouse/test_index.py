"""What the pages read through their index and their walks equals what the public views say."""

import random

import pyarrow as pa
import pytest

from runmeter_schemas.events import Event, Message, RunHeader
from runmeter_warehouse.maintenance.delete_tombstoned import delete_tombstoned
from runmeter_warehouse.maintenance.tombstone_runs import tombstone_runs
from runmeter_warehouse.reading import listing, relatives, tree
from tests.support.store import put
from tests.support.trees import at, log, run, step

HOUR = 3600
IDS = [f"run{number:02}" for number in range(40)]


def scattered(chance):
    """One message an event. Each knows a different share of its run, and the events lie hours apart."""
    for number, run_id in enumerate(IDS):
        earlier = chance.choice(IDS[:number] or [None])
        facts = {
            "job": chance.choice("abc"),
            "project": chance.choice("pq"),
            "context": chance.choice("xy"),
            "source": chance.choice(["hop", None]),
            "alias": chance.choice([f"alias{number // 2}", None]),
            "heartbeat_s": chance.choice([30, None]),
            **chance.choice(
                [
                    {},
                    {"parent_id": earlier},
                    {"parent_alias": f"alias{chance.randrange(number // 2 + 1) - 1}"},
                ]
            ),
        }
        start = chance.randrange(8) * 5 * HOUR + chance.choice([0, number])
        status = chance.choice(["success", "failure", "stopped"])
        events = [
            Event(0, at(start), "run_start"),
            Event(
                1, at(start + chance.choice([-2, 2]) * HOUR), "log", level="error", message=f"error {number}"
            ),
            Event(
                2,
                at(start + 1),
                "step_start",
                "call",
                alias=f"alias{number // 2}" if number % 7 == 0 else None,
            ),
            Event(
                3,
                at(start + 3 * HOUR),
                "run_end",
                status=status,
                duration_us=chance.choice([None, 9 * 10**9]),
            ),
        ]
        for event in chance.sample(events, chance.randint(1, 4)):
            share = {name: value for name, value in facts.items() if chance.random() < 0.7}
            yield Message(RunHeader(run_id, **share), [event], emitter=1)


@pytest.fixture(params=range(2))
def stored(request, warehouse):
    chance = random.Random(request.param)
    messages = list(scattered(chance))
    messages += chance.sample(messages, 30)
    chance.shuffle(messages)
    for batch in range(5):
        put(warehouse, *messages[batch::5], at=at(batch * HOUR))
    through = pa.array([at(45 * HOUR)], pa.timestamp("us", "UTC"))
    warehouse.insert(
        "progress", pa.table({"topic": [""], "partition": [0], "offset": [0], "through": through})
    )
    return {row["run_id"]: row for row in warehouse.select("SELECT * FROM runs")}


@pytest.mark.slow
def test_outlines_lists_and_trees_agree_with_the_views(stored, warehouse, reader):
    outlines = warehouse.select("SELECT * FROM run_outlines ORDER BY began_at DESC, run_id DESC")
    facts = {row["run_id"]: row for row in warehouse.select("SELECT * FROM run_facts")}
    for outline in outlines:
        assert outline.items() - facts[outline["run_id"]].items() == {
            (name, outline[name]) for name in ("key", "began_at")
        }

    since, until = outlines[30]["began_at"], outlines[8]["began_at"]
    cases = [
        ({}, lambda row: True),
        ({"job": "a", "project": "p"}, lambda row: (row["job"], row["project"]) == ("a", "p")),
        (
            {"status": ["failure"], "context": "x"},
            lambda row: (row["status"], row["context"]) == ("failure", "x"),
        ),
        ({"status": ["running", "lost"]}, lambda row: row["ended_at"] is None),
        ({"source": "custom"}, lambda row: row["source"] == "custom"),
        ({"since": since, "until": until}, lambda row: since <= row["began_at"] < until),
    ]
    for filters, matches in cases:
        listed, cursor = [], {}
        while page := listing.newest_runs(reader, **filters, **cursor, limit=12 if filters else 4):
            listed += page
            cursor = {"before": page[-1]["began_at"], "before_id": page[-1]["run_id"]}
        assert [row["run_id"] for row in listed] == [row["run_id"] for row in outlines if matches(row)], (
            filters
        )

    runs = listing.newest_runs(reader)
    listing.add_details(reader, runs)
    links = ("parent_id", "parent_step", "root_id")
    for found in listing.with_parent_and_root(reader, runs):
        assert [found[name] for name in links] == [stored[found["run_id"]][name] for name in links]
    children = {(child["run_id"], child["parent_id"]) for child in relatives.children_of(reader, IDS[:15])}
    assert children == {
        (one, row["parent_id"]) for one, row in stored.items() if row["parent_id"] in IDS[:15]
    }


def test_an_erased_run_leaves_the_index(warehouse, reader):
    put(warehouse, run("gone"), run("kept"))
    tombstone_runs(warehouse, ["gone"])
    delete_tombstoned(warehouse)
    assert [row["run_id"] for row in listing.newest_runs(reader)] == ["kept"]


def grown(reader, run_id, most=None):
    return tree.build(reader, [listing.one_run(reader, run_id)], most).trees[0]


def test_the_root_cause_is_the_deepest_failure_that_was_not_handled(warehouse, reader):
    put(
        warehouse,
        run("top", step("try", 0, 2), step("load", 2, 9, status="failure"), status="failure"),
        run(
            "handled",
            step("a", 0, 1, status="failure"),
            step("a/b", 0, 1, status="failure"),
            status="failure",
            parent_id="top",
            parent_step="try",
        ),
        run(
            "child",
            step("write", 1, 2, status="failure"),
            log("disk full", 2, "error", step="write"),
            start=3,
            status="failure",
            job="kid",
            parent_id="top",
            parent_step="load",
        ),
    )
    path = grown(reader, "top").root_cause()
    assert [node.name for node in path] == ["job", "load", "kid", "write"]
    assert tree.reason_for(reader, path[-1]) == "disk full"


def test_a_slash_nests_a_step_only_under_one_that_exists(warehouse, reader):
    put(
        warehouse,
        run("r", step("a", 0, 3), step("a/b", 1, 2), step("Insert / update", 4, 5), step("s3://x/y", 6, 7)),
    )
    shape = [(depth, node.name) for depth, node in grown(reader, "r").walk()]
    assert shape == [(0, "job"), (1, "a"), (2, "b"), (1, "Insert / update"), (1, "s3://x/y")]


def test_a_large_tree_keeps_its_failures_and_counts_the_rest(warehouse, reader):
    children = [run(f"{number:0>200}", parent_id="top", end=number + 1) for number in range(700)]
    put(
        warehouse,
        run("top", status="failure"),
        *children,
        run("bad", parent_id="top", status="failure", end=0),
    )
    few = grown(reader, "top", most=30)
    assert (len(few.children), few.left_out, few.root_cause()[-1].run_id) == (30, 671, "bad")
    assert [node.run_id for node in few.children if not node.folded] == ["bad"]
    assert len(grown(reader, "top").children) == 701


def test_rings_of_parents_and_of_replays_end(warehouse, reader):
    put(warehouse, run("a", parent_id="b", replay_of="b"), run("b", parent_id="a", replay_of="a"))
    assert [node.run_id for _, node in grown(reader, "a").walk()] == ["a", "b"]
    assert {one["run_id"] for one in relatives.attempts_of(reader, listing.one_run(reader, "a"))} == {
        "a",
        "b",
    }


def test_a_failure_is_resolved_by_any_later_attempt_and_replays_stay_out_of_durations(warehouse, reader):
    put(
        warehouse,
        run("first", status="failure"),
        run("second", start=20, end=21, status="failure", replay_of="first"),
        run("third", start=30, end=31, replay_of="second"),
        run("other", start=40, end=140),
    )
    assert listing.one_run(reader, "first")["resolved_by"] == "third"
    attempts = relatives.attempts_of(reader, listing.one_run(reader, "second"))
    assert [one["run_id"] for one in attempts] == ["first", "second", "third"]
    [numbers] = reader.query("job_statistics", run_ids=["first", "second", "third", "other"])
    assert (numbers["runs"], numbers["failed"], numbers["p50_ms"]) == (4, 2, 100_000)


def test_a_whole_id_wins_then_a_jobs_name_then_the_start_of_an_id(warehouse, reader):
    def of(job, run_id, second):
        return Message(RunHeader(run_id, job), [Event(0, at(second), "run_start")])

    put(warehouse, of("nightly_load", "nightly_load-1", 9), of("nightly_load", "nightly_load-2", 5))
    put(warehouse, of("nightly_load_eu", "nightly_load_eu-1", 20), of("nightly_load-2", "other", 30))
    names = ("nightly_load", "nightly_load-2", "nightly_load_e")
    assert [reader.find_run(name) for name in names] == [
        "nightly_load-1",
        "nightly_load-2",
        "nightly_load_eu-1",
    ]
