"""Why was a run slow? Compare its critical path with that of the job's usual runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from runmeter_common.formatting import duration_text
from runmeter_warehouse.connection import Row
from runmeter_warehouse.reading import listing, tree
from runmeter_warehouse.reading.critical_path import Key, Profile, profile
from runmeter_warehouse.reading.reader import Reader

LEAST_HISTORY = 5
MOST_HISTORY = 20
# A difference of less than this share of the usual duration is not worth a line.
NOTICEABLE = 0.02
SLOW = 1.1


@dataclass
class Delay:
    """What one step added to the run. `more_rows_ms` and `slower_rows_ms` are None where it has no meter."""

    step: str
    extra_ms: int
    duration_ms: int | None = None
    usual_ms: int | None = None
    rows: int | None = None
    usual_rows: int | None = None
    more_rows_ms: int | None = None
    slower_rows_ms: int | None = None
    reason: str = ""


@dataclass
class Explanation:
    run_id: str
    verdict: Literal["slow", "usual", "unknown"]
    summary: str
    duration_ms: int | None
    usual_ms: int | None = None
    extra_ms: int | None = None
    usual_runs: int = 0
    steps: list[Delay] = field(default_factory=list)


def explain(reader: Reader, run: Row) -> Explanation:
    run_id, duration = run["run_id"], run["duration_ms"]
    if duration is None:
        problem = "has not ended" if run["ended_at"] is None else "has no known duration"
        return Explanation(run_id, "unknown", f"This run {problem}, so it cannot be compared.", None)
    history = _history(reader, run)
    if len(history) < LEAST_HISTORY:
        summary = (
            f"Too little history: a comparison needs {LEAST_HISTORY} earlier successful runs of this job, "
            f"and there {'is' if len(history) == 1 else 'are'} {len(history)}."
        )
        return Explanation(run_id, "unknown", summary, duration, usual_runs=len(history))

    # Means add up along a path, as medians do not. Taking them over the middle half keeps outliers out.
    history.sort(key=lambda other: other["duration_ms"])
    middle = history[len(history) // 4 : len(history) - len(history) // 4]
    usual = round(sum(other["duration_ms"] for other in middle) / len(middle))
    took, usually = f"It took {duration_text(duration)}", f"its usual {duration_text(usual)}"
    result = Explanation(run_id, "usual", "", duration, usual, duration - usual, len(history))
    if duration <= SLOW * usual:
        result.summary = f"It was not slow. {took}, against {usually}."
        return result
    result.verdict = "slow"
    result.summary = f"{took}, which is {duration_text(duration - usual)} more than {usually}."
    trees = tree.build(reader, [run, *middle]).trees
    run_ids = (node.run_id for root in trees for _, node in root.walk())
    executions = {
        (row["run_id"], row["step"]): row["spans"] for row in reader.query_by_ids("run_executions", run_ids)
    }
    now, *before = (profile(root, executions) for root in trees)
    result.steps = _worth_showing(_delays(now, _mean(before)), duration - usual, NOTICEABLE * usual)
    return result


def _history(reader: Reader, run: Row) -> list[Row]:
    if run["job"] is None:
        return []
    same = {name: run[name] for name in ("project", "job", "context")}
    earlier = listing.newest_runs(
        reader, **same, status=["success"], until=run["began_at"], limit=2 * MOST_HISTORY
    )
    return [
        other
        for other in earlier
        if same.items() <= other.items() and other["replay_of"] is None and other["duration_ms"] is not None
    ][:MOST_HISTORY]


def _mean(profiles: Sequence[Profile]) -> Profile:
    mean = Profile()
    for name, totals in vars(mean).items():
        for each in profiles:
            totals.update(getattr(each, name))
        for key in totals:
            totals[key] = round(totals[key] / len(profiles))
    return mean


def _delays(now: Profile, usual: Profile) -> list[Delay]:
    """A step is charged only for time on the path that it also worked longer."""
    extra: dict[Key, float] = {}
    joined: Counter[Key] = Counter()  # came onto the path (or, if negative, left it) with no change in work
    for key in now.busy.keys() | usual.busy.keys():
        on_path, busy = now.on_path[key] - usual.on_path[key], now.busy[key] - usual.busy[key]
        extra[key] = worked = max(0, min(on_path, busy)) if on_path > 0 else min(0, max(on_path, busy))
        joined[key] = on_path - worked
    # A step that overtook its parallel neighbours first used up the time that it usually has to spare.
    overtakers = {key: extra[key] for key in +joined}
    overtime = sum(overtakers.values())
    if (spare := min(-joined.total(), overtime)) > 0:
        for key, time in overtakers.items():
            extra[key] -= spare * time / overtime
    delays = [_split(key, time / 1000, now, usual) for key, time in extra.items()]
    if joined.total() > 0:
        reason = "work that usually overlaps ran in turn"
        delays.append(Delay("(order of steps)", round(joined.total() / 1000), reason=reason))
    return delays


def _split(key: Key, extra_ms: float, now: Profile, usual: Profile) -> Delay:
    busy, usual_busy = now.busy[key], usual.busy[key]
    rows, usual_rows = now.rows.get(key), usual.rows.get(key)
    name = "/".join(key) or "(outside any step)"
    delay = Delay(name, round(extra_ms), round(busy / 1000), round(usual_busy / 1000), rows, usual_rows)
    if extra_ms <= 0:
        delay.reason = "quicker than usual" if key in now.busy else "did not run"
    elif key not in usual.busy:
        delay.reason = "does not usually run"
    elif rows is None or usual_rows is None:
        delay.reason = "took longer, and has no meter to tell why"
    else:
        # What the added rows would have cost at the usual pace. The rest is down to the pace.
        expected = usual_busy * (rows / usual_rows - 1) if usual_rows else busy * (rows > 0)
        share = min(1.0, max(0.0, expected / (busy - usual_busy)))
        delay.more_rows_ms = round(share * extra_ms)
        delay.slower_rows_ms = delay.extra_ms - delay.more_rows_ms
        delay.reason = (
            "more rows" if share > 0.8 else "slower rows" if share < 0.2 else "more and slower rows"
        )
    return delay


def _worth_showing(delays: list[Delay], extra_ms: int, least_ms: float) -> list[Delay]:
    delays.sort(key=lambda delay: (-abs(delay.extra_ms), delay.step))
    shown = [delay for delay in delays[:20] if abs(delay.extra_ms) > least_ms]
    shown.sort(key=lambda delay: -delay.extra_ms)
    if abs(rest := extra_ms - sum(delay.extra_ms for delay in shown)) > least_ms:
        shown.append(Delay("(other steps)", rest, reason="small differences"))
    return shown
