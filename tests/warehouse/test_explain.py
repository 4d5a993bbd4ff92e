import pytest

from runmeter_warehouse.reading import listing
from runmeter_warehouse.reading.explain import explain
from tests.support.store import put
from tests.support.trees import run, step


@pytest.fixture
def compare(warehouse, reader):
    """Explain a run of the `tonight` steps, after some runs of the `usual` ones."""

    def compare(usual, tonight, *others, nights=6):
        def night(run_id, steps, start):
            return run(run_id, *steps, start=start, end=start + max(part[1][0] for part in steps))

        put(
            warehouse,
            *(night(f"usual{n}", usual, 1000 * n) for n in range(nights)),
            night("slow", tonight, 99_000),
            *others,
        )
        return explain(reader, listing.one_run(reader, "slow"))

    return compare


def delays(explanation):
    assert sum(one.extra_ms for one in explanation.steps) == explanation.extra_ms
    return {one.step: (one.extra_ms, one.more_rows_ms, one.slower_rows_ms) for one in explanation.steps}


def test_extra_time_is_split_into_more_rows_and_slower_rows(compare):
    usual = [
        step("read", 0, 10, 100),
        step("clean", 10, 20, 100),
        step("write", 20, 30, 100),
        step("tell", 30, 31),
    ]
    tonight = [
        step("read", 0, 30, 300),
        step("clean", 30, 55, 100),
        step("write", 55, 95, 200),
        step("tell", 95, 99),
    ]
    assert delays(compare(usual, tonight)) == {
        "read": (20_000, 20_000, 0),
        "clean": (15_000, 0, 15_000),
        "write": (30_000, 10_000, 20_000),
        "tell": (3_000, None, None),
    }


def test_a_parallel_step_that_delayed_nothing_is_not_blamed(compare):
    usual = [step("long", 0, 20, 100), step("side", 0, 2, 100)]
    assert delays(compare(usual, [step("long", 0, 30, 100), step("side", 0, 25, 100)])) == {
        "long": (10_000, 0, 10_000)
    }


def test_a_step_that_overtakes_its_neighbour_is_charged_only_the_delay(compare):
    usual = [step("long", 0, 10), step("side", 0, 5, 100)]
    assert delays(compare(usual, [step("long", 0, 10), step("side", 0, 30, 100)])) == {
        "side": (20_000, 0, 20_000)
    }


def test_parallel_steps_that_ran_in_turn_are_not_called_slow(compare):
    explanation = compare([step("a", 0, 10), step("b", 0, 8)], [step("a", 0, 10), step("b", 10, 18)])
    assert delays(explanation) == {"(order of steps)": (8_000, None, None)}


def test_the_steps_of_a_loop_are_told_apart(compare):
    def loop(fetch):
        passes = [(n, n * (fetch + 1)) for n in range(5)]
        return [
            part
            for n, t in passes
            for part in (step("fetch", t, t + fetch, part=n), step("save", t + fetch, t + fetch + 1, part=n))
        ]

    assert delays(compare(loop(1), loop(3))) == {"fetch": (10_000, None, None)}


def test_the_path_goes_through_child_runs(compare):
    def child(parent, start, seconds):
        return run(
            f"kid-{parent}",
            step("merge", 0, seconds, 50),
            start=start,
            end=start + seconds,
            job="kid",
            parent_id=parent,
            parent_step="call",
        )

    children = [child("slow", 99_000, 25), *(child(f"usual{n}", 1000 * n, 10) for n in range(6))]
    explanation = compare([step("call", 0, 10)], [step("call", 0, 25)], *children)
    assert delays(explanation) == {"call/kid/merge": (15_000, 0, 15_000)}


def test_replays_failures_and_other_contexts_are_no_history(compare):
    others = [
        run("replay", replay_of="usual0"),
        run("failed", status="failure"),
        run("elsewhere", context="test"),
        run("later", start=200_000, end=200_010),
    ]
    explanation = compare([step("a", 0, 10)], [step("a", 0, 99)], *others, nights=4)
    assert (explanation.verdict, explanation.steps) == ("unknown", [])
    assert "Too little history" in explanation.summary and "there are 4" in explanation.summary


def test_an_outlier_in_history_does_not_move_the_usual_time(compare):
    explanation = compare([step("a", 0, 10)], [step("a", 0, 10.5)], run("freak", start=7000, end=17_000))
    assert (explanation.verdict, explanation.usual_ms) == ("usual", 10_000)
