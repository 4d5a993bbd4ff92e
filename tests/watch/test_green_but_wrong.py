"""Runs that succeed, with counts or a duration that are not right."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runmeter_watch.rules.baseline import DAYS, DURATION, expect_from_days
from runmeter_watch.rules.evaluator import LEARNING
from tests.watch.rig import DAY, HOUR, MINUTE, MONDAY, SECOND, later, run

TUESDAY, SUNDAY = MONDAY + DAY + 2 * HOUR, MONDAY + 6 * DAY + 2 * HOUR


def history(job, until, days=28, sunday=20, **header):
    noise = random.Random(job)
    times = [until - ago * DAY for ago in range(1, days + 1)]
    usual = [sunday if time.weekday() == 6 else 10_000 for time in times]
    return [
        run(
            job, time, meters={"load/rows": round(rows * noise.uniform(0.9, 1.1))}, took=10 * MINUTE, **header
        )
        for time, rows in zip(times, usual, strict=True)
    ]


@pytest.mark.parametrize(
    ("now", "odd"),
    [
        (TUESDAY, ["doubled", "empty", "few", "no_meter", "quick", "slow"]),
        (SUNDAY, ["doubled", "empty", "full", "no_meter", "quick", "slow"]),
    ],
)
def test_rows_and_durations_are_compared_with_the_same_weekday(watching, now, odd):
    usual = 20 if now == SUNDAY else 10_000
    tonight = {
        "full": {"meters": {"load/rows": 10_400}},
        "few": {"meters": {"load/rows": 24}},
        "empty": {"meters": {"load/rows": 0}},
        "doubled": {"meters": {"load/rows": 21_000}},
        "no_meter": {},
        "replay": {"meters": {"load/rows": 0}, "took": SECOND, "replay_of": "x"},
        "opted_out": {"meters": {"load/rows": 0}},
        "slow": {"meters": {"load/rows": usual}, "took": HOUR},
        "quick": {"meters": {"load/rows": usual}, "took": SECOND},
    }
    rig = watching('[[jobs]]\nname = "opted_out"\nanomalies = false', now=now)
    rig.send(*(old for job in tonight for old in history(job, now)))
    rig.send(*(run(job, now, **{"took": 10 * MINUTE} | facts) for job, facts in tonight.items()))
    assert rig.open() == [("anomaly", job) for job in odd]
    summaries = {one["job"]: one["summary"] for one in rig.incidents()}
    assert summaries["slow"] == "took 1 h 00 min, usually about 10 min 00 s"
    assert summaries["empty"].startswith("load/rows is 0, usually about ")
    assert summaries["no_meter"].startswith("load/rows is 0, usually about ")


def test_an_absent_meter_counts_as_zero_only_if_every_earlier_run_had_it(watching):
    rig = watching(now=TUESDAY, notify=False)
    every_minute = [run("frequent", TUESDAY - n * MINUTE, meters={"rows": 500}) for n in range(2, 10)]
    without = run("optional", TUESDAY - 10 * DAY + HOUR, took=10 * MINUTE)
    rig.send(*history("steady", TUESDAY), *history("optional", TUESDAY), without, *every_minute)
    rig.send(run("frequent", rig.now), run("optional", rig.now, took=10 * MINUTE))
    for night in range(4):
        rig.send(run("steady", rig.now, took=10 * MINUTE))
        assert rig.open() == [("anomaly", "frequent"), *[("anomaly", "steady")] * (night < 3)]
        rig.wait(DAY)


def test_a_sunday_that_is_always_empty_is_normal_and_a_rerun_by_day_is_still_judged(watching):
    rig = watching(now=SUNDAY)
    rig.send(
        *history("load", SUNDAY, sunday=0), run("load", SUNDAY, meters={"load/rows": 0}, took=10 * MINUTE)
    )
    assert rig.open() == []
    rig.wait(DAY + 13 * HOUR)
    rig.send(run("load", rig.now, meters={"load/rows": 0}, took=10 * MINUTE))
    assert rig.open() == [("anomaly", "load")]


def test_with_too_little_history_it_says_so(watching):
    rig = watching(now=TUESDAY)
    rig.send(*history("new", TUESDAY, days=4), tonight := run("new", TUESDAY, meters={"load/rows": 0}))
    assert (rig.open(), rig.note(tonight)) == ([], [LEARNING])
    assert rig.warehouse.query("freshness")[0]["jobs_learning"] == 1


def test_a_run_is_no_part_of_its_own_baseline_and_a_late_count_corrects_it(watching):
    rig = watching(now=TUESDAY)
    rig.send(*(run("often", TUESDAY - n * MINUTE, meters={"rows": 500 + n}) for n in range(1, 9)))
    rig.send(empty := run("often", TUESDAY, meters={"rows": 0}))
    rig.send(later(empty, rig.now, "heartbeat"))
    assert rig.open() == [("anomaly", "often")]
    rig.send(later(empty, rig.now, "meter", label="rows", count=510))
    assert rig.closed() == [("anomaly", "often", "withdrawn")]


def test_a_run_whose_events_are_still_arriving_is_not_judged_by_its_counts(watching):
    rig = watching(now=TUESDAY)
    tonight = run("load", TUESDAY, meters={"load/rows": 0, "other": 1}, took=10 * MINUTE)
    missing = tonight.events.pop(2)
    rig.send(*history("load", TUESDAY), tonight)
    assert (rig.open(), rig.note(tonight)) == ([], ["counts were not judged, because events are missing"])
    tonight.events = [missing]
    rig.send(tonight)
    assert (rig.open(), rig.note(tonight)) == ([("anomaly", "load")], [])


def test_one_job_run_for_inputs_of_many_sizes_is_not_odd(watching):
    rig = watching(now=TUESDAY)
    sizes = list(enumerate((5, 90_000, 0, 700)))
    rig.send(
        *(
            run("copy", TUESDAY - ago * DAY - n * MINUTE, meters={"rows": rows})
            for ago in range(22)
            for n, rows in sizes
        )
    )
    assert rig.open() == []


def days_of(*values):
    return {ago: (value, value) for ago, value in enumerate(values, 1)}


def test_a_lasting_change_becomes_normal_but_lasting_zeros_do_not():
    assert not expect_from_days("rows", days_of(5000, 5000, *[1000] * 40)).allows(5000)
    assert expect_from_days("rows", days_of(5000, 5000, 5000, *[1000] * 39)).allows(5000)
    assert not expect_from_days("rows", days_of(*[0] * 8, *[1000] * 34)).allows(0)


def test_one_odd_night_in_a_short_history_does_not_make_the_next_week_odd():
    assert expect_from_days("rows", days_of(*[1000] * 6, 0)).allows(1000)


def test_small_counts_and_short_runs_may_vary():
    assert expect_from_days("rejected", days_of(*[0] * 28)).allows(6)
    assert not expect_from_days("rejected", days_of(*[0] * 28)).allows(600)
    assert expect_from_days(DURATION, days_of(*[900] * 28)).allows(15_000)


@given(st.sampled_from(["rows", DURATION]), st.lists(st.integers(0, 2**63 - 1), min_size=7, max_size=7))
def test_a_week_that_repeats_is_always_allowed(measure, week):
    days = days_of(*(week * (DAYS // 7)))
    assert expect_from_days(measure, days).allows(week[6])


def quality(valid):
    bands = json.dumps({"Poor": [0, 90], "fair": [90, 97], "good": [97, 100]})
    return [{"kind": "meter", "label": "valid", "count": valid, "reference": "read", "bands": bands}]


def test_a_meter_in_an_alerting_band(watching):
    rig = watching('[[jobs]]\nname = "strict"\nalerting_bands = ["poor", "fair"]')
    rig.send(
        *(
            run(job, rig.now, meters={"read": 1000}, events=quality(valid))
            for job, valid in (("a", 800), ("b", 950), ("strict", 950))
        )
    )
    assert rig.open() == [("band", "a"), ("band", "strict")]
    assert "valid is 800 (80.0% of 1,000), in the band “Poor”" in [one["summary"] for one in rig.incidents()]
    rig.wait(DAY)
    rig.send(run("a", rig.now, meters={"read": 1000}, events=quality(999)))
    assert rig.open() == [("band", "strict")]


def test_a_declared_balance(watching):
    rig = watching("""
        [[jobs]]
        name = "*"
        balances = ["extract/read = written + rejected"]
        [[jobs]]
        name = "tolerant"
        tolerance = "1%"
    """)
    counts = {"extract/read": 1000, "a/written": 900, "b/written": 90, "check/read": 5}
    rig.send(
        run("even", rig.now, meters=counts | {"rejected": 10}),
        run("short", rig.now, meters=counts | {"rejected": 3}),
        run("tolerant", rig.now, meters=counts | {"rejected": 3}),
        run("no_rejects", rig.now, meters=counts),
        unmetered := run("unmetered", rig.now, meters={"extract/read": 1000}),
    )
    assert {one["job"]: one["summary"] for one in rig.incidents()} == {
        "short": "extract/read 1,000 differs from written 990 + rejected 3 by 7",
        "no_rejects": "extract/read 1,000 differs from written 990 + rejected (no meter) by 10",
    }
    assert "a balance was not checked" in rig.note(unmetered)[0]


def test_a_balance_across_the_jobs_of_a_tree_follows_late_children(watching):
    rig = watching('[[jobs]]\nname = "night"\nbalances = "extract:read = load_*:written"')
    rig.send(run("extract", rig.now - DAY, meters={"read": 5}, parent_id="last night"))
    rig.send(run("extract", rig.now, meters={"read": 100}, parent_id="top"))
    rig.send(run("load_a", rig.now, meters={"written": 60}, parent_alias="m"))
    rig.send(run("night", rig.now, id="top"), run("middle", rig.now, alias="m", parent_id="top"))
    assert [one["summary"] for one in rig.incidents()] == [
        "extract:read 100 differs from load_*:written 60 by 40"
    ]
    rig.send(run("load_b", rig.now, meters={"written": 40}, parent_alias="m"))
    assert rig.closed() == [("balance", "night", "withdrawn")]
