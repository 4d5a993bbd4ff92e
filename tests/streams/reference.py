"""What each view should hold for a set of events, worked out in plain Python from docs/events.md."""

import json
import math
from collections import defaultdict, namedtuple
from datetime import UTC, datetime, timedelta

COLUMNS = {
    "runs": "run_id, parent_id, root_id, job, host, status, started_at, ended_at, duration_ms, message, "
    "errors, warnings, events_received, events_expected",
    "steps": "run_id, step, status, executions, started_at, duration_ms",
    "meters": "run_id, step, label, count, reference, ratio, band",
    "logs": "run_id, step, ts, level, message, code",
    "changes": "run_id, object, record",
}


Fact = namedtuple("Fact", "header emitter event arrival")  # with the time of its first arrival
TOOLS = ("talend", "hop", "redcap", "openwferu", "openlineage")


def expected_views(facts, watermark):
    """Some `facts` may be versions of one event. All that arrived before `watermark` is among them."""
    by_run = grouped(facts, lambda fact: fact.header.id)
    views = defaultdict(list)
    parents = {run_id: above(run_id, by_run, "parent") for run_id in by_run}
    roots = {run_id: above(run_id, by_run, "root") for run_id in by_run}
    for run_id, own in by_run.items():
        run = run_row(own, watermark)
        views["runs"].append((run_id, parents[run_id], root_of(run_id, parents, roots), *run))
        views["steps"] += [(run_id, *row) for row in step_rows(own, run_status=run[2])]
        views["meters"] += [(run_id, *row) for row in meter_rows(own)]
        shown = [max(versions, key=precedence) for versions in identities(own).values()]
        for event in of_kind(shown, "log"):
            views["logs"].append(
                (run_id, event.step or None, moment(event.ts), event.level, event.message, event.code)
            )
        views["changes"] += [(run_id, *row) for row in change_rows(shown)]
    return views


def precedence(fact):
    return fact.arrival if fact.header.source in TOOLS else (fact.event.message or "", fact.event.data or "")


def run_row(facts, watermark):
    start, end, duration = span(facts, "run_start", "run_end")
    if start is None and duration is not None:
        start = end.ts - duration
    errors = at_level(facts, "error", "critical")
    first_error = min([(e.ts, order(e), e.message) for e in of_kind(errors, "log")], default=[None])[-1]
    sent = [greatest(fact.event.sent for fact in own) for own in emitters(facts).values()]
    return (
        greatest(fact.header.job for fact in facts),
        greatest(fact.header.host for fact in facts),
        end.status if end else "lost" if silent_after(facts) < watermark else "running",
        moment(start),
        moment(end and end.ts),
        milliseconds(duration),
        end and (end.message or (end.status == "failure" and first_error) or None),
        len(identities(errors)),
        len(identities(at_level(facts, "warning"))),
        len(identities(facts)),
        None if None in sent else sum(sent),
    )


def silent_after(facts):
    if not (heartbeat_s := greatest(fact.header.heartbeat_s for fact in facts)):
        return max(fact.event.ts for fact in facts) + 24 * 3600 * 10**6
    latest = [
        max(own, key=lambda fact: fact.event.seq if fact.emitter else fact.arrival)
        for own in emitters(facts).values()
    ]
    return max(fact.arrival for fact in latest) + (3 * heartbeat_s + 30) * 10**6


def change_rows(facts):
    summaries = [fact for fact in facts if fact.event.kind == "summary"]
    yield from ((event.label, event.data) for event in of_kind(summaries, "summary") if event.count is None)
    for own in parts(fact for fact in summaries if fact.event.count):
        pieces = sorted(of_kind(own, "summary"), key=order)
        if len(pieces) == pieces[0].count:
            yield pieces[0].label, "".join(piece.data for piece in pieces)


def step_rows(facts, run_status):
    steps = [fact for fact in facts if fact.event.kind.startswith("step_")]
    for step, own in grouped(steps, lambda fact: fact.event.step).items():
        spans = [span(part, "step_start", "step_end") for part in parts(own)]
        starts = [start for start, _, _ in spans if start is not None]
        outcomes = [end.status for _, end, _ in spans if end]
        durations = [duration for _, _, duration in spans if duration is not None]
        is_open = len(starts) > len(outcomes)
        if is_open and run_status == "running":
            status = "running"
        elif "failure" in outcomes:
            status = "failure"
        elif is_open and run_status == "lost":
            status = "lost"
        else:
            status = "stopped" if is_open or "stopped" in outcomes else "success"
        implied = [end.ts - duration for _, end, duration in spans if duration is not None]
        total = milliseconds(sum(durations)) if durations else None
        yield (
            step,
            status,
            max(len(starts), len(outcomes)),
            moment(min(starts or implied, default=None)),
            total,
        )


def meter_rows(facts):
    counted = [fact for fact in facts if fact.event.kind == "meter"]
    meters = grouped(counted, lambda fact: (fact.event.step, fact.event.label))
    totals = {
        key: sum(
            max(of_kind(part, "meter"), key=lambda e: (order(e), e.ts, e.count)).count for part in parts(own)
        )
        for key, own in meters.items()
    }
    for (step, label), own in meters.items():
        events, count = of_kind(own, "meter"), totals[step, label]
        named = greatest(event.reference for event in events)
        passes = grouped([e for e in events if e.reference_count is not None], lambda e: e.part).values()
        reference = sum(max(e.reference_count for e in one) for one in passes) if passes else None
        if reference is None and (
            anywhere := [total for (_, other), total in totals.items() if other == named]
        ):
            reference = totals.get((step, named), sum(anywhere))
        ratio = count / reference if reference else None
        value = (
            count if named is None and reference is None else 100 * count / reference if reference else None
        )
        yield (
            step or None,
            label,
            count,
            reference,
            ratio,
            band(value, greatest(event.bands for event in events)),
        )


def band(value, bands):
    if value is None or bands is None:
        return None
    limits = sorted(
        (low, math.inf if high is None else high, name) for name, (low, high) in json.loads(bands).items()
    )
    lows = [low for low, _, _ in limits]
    holding = [
        name
        for low, high, name in limits
        if low <= value <= high or (int(value) == high and high + 1 in lows)
    ]
    return holding[-1] if holding else None


def above(run_id, by_run, which):
    """The run's `parent` or `root`, as it states it or finds it by an alias."""
    headers = [fact.header for fact in by_run[run_id]]
    stated = greatest(getattr(header, f"{which}_id") for header in headers)
    if stated and (stated != run_id or which == "root"):
        return stated
    wanted = greatest(getattr(header, f"{which}_alias") for header in headers)
    first_seen = {other: min(fact.event.ts for fact in facts) for other, facts in by_run.items()}
    nearest = [
        (0 if wanted == fact.event.alias else abs(first_seen[other] - first_seen[run_id]), other)
        for other, facts in by_run.items()
        for fact in facts
        if wanted and other != run_id and wanted in (fact.header.alias, fact.event.alias)
    ]
    return min(nearest, default=[None])[-1]


def root_of(run_id, parents, roots):
    path = [run_id]
    while not roots.get(path[-1]) and (parent := parents.get(path[-1])):
        if parent in path:
            return min(path[path.index(parent) :])
        path.append(parent)
    return roots.get(path[-1]) or path[-1]


def span(facts, start_kind, end_kind):
    start = min((event.ts for event in of_kind(facts, start_kind)), default=None)
    end = max(
        of_kind(facts, end_kind),
        key=lambda e: (
            order(e),
            e.ts,
            e.status,
            -1 if e.duration_us is None else e.duration_us,
            e.message or "",
        ),
        default=None,
    )
    duration = end and end.duration_us
    if duration is None and end and start is not None and end.ts >= start:
        duration = end.ts - start
    return start, end, duration


def grouped(facts, key):
    groups = defaultdict(list)
    for fact in facts:
        groups[key(fact)].append(fact)
    return groups


def parts(facts):
    return grouped(facts, lambda fact: (fact.emitter, fact.event.part)).values()


def emitters(facts):
    return grouped(facts, lambda fact: fact.emitter)


def identities(facts):
    return grouped(facts, lambda fact: (fact.emitter, fact.event.seq))


def at_level(facts, *levels):
    return [fact for fact in facts if fact.event.kind == "log" and fact.event.level in levels]


def of_kind(facts, kind):
    return [fact.event for fact in facts if fact.event.kind == kind]


def order(event):
    return event.seq if event.order is None else event.order


def greatest(values):
    return max((value for value in values if value is not None), default=None)


def moment(ts):
    return None if ts is None else datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=ts)


def milliseconds(microseconds):
    return None if microseconds is None else (microseconds + 500) // 1000
