"""What each view should hold for a set of events, worked out in plain Python from docs/events.md."""

import json
import math
from collections import defaultdict
from datetime import UTC, datetime, timedelta

COLUMNS = {
    "runs": "run_id, parent_id, root_id, job, host, status, started_at, ended_at, duration_ms, message, "
    "errors, warnings, events_received, events_expected",
    "steps": "run_id, step, status, executions, started_at, duration_ms",
    "meters": "run_id, step, label, count, reference, ratio, band",
    "logs": "run_id, step, ts, level, message, code",
    "changes": "run_id, object, record",
}


def expected_views(facts):
    """`facts` are distinct (header, emitter, event) triples."""
    by_run = grouped(facts, lambda header, emitter, event: header.id)
    views = defaultdict(list)
    parents = {run_id: parent_of(run_id, by_run) for run_id in by_run}
    for run_id, own in by_run.items():
        run = run_row(own)
        views["runs"].append((run_id, parents[run_id], root_of(run_id, parents), *run))
        views["steps"] += [(run_id, *row) for row in step_rows(own, run_ended=run[2] != "running")]
        views["meters"] += [(run_id, *row) for row in meter_rows(own)]
        for event in of_kind(own, "log"):
            views["logs"].append(
                (run_id, event.step or None, moment(event.ts), event.level, event.message, event.code)
            )
        views["changes"] += [(run_id, event.label, event.data) for event in of_kind(own, "summary")]
    return views


def run_row(facts):
    start, end, duration = span(facts, "run_start", "run_end")
    if start is None and duration is not None:
        start = end.ts - duration
    errors = [(e.ts, order(e), e.message) for e in of_kind(facts, "log") if e.level in ("error", "critical")]
    first_error = min(errors)[2] if errors else None
    levels = [event.level for event in of_kind(facts, "log")]
    sent = [
        greatest(event.sent for _, _, event in own)
        for own in grouped(facts, lambda _, emitter, __: emitter).values()
    ]
    return (
        greatest(header.job for header, _, _ in facts),
        greatest(header.host for header, _, _ in facts),
        end.status if end else "running",
        moment(start),
        moment(end and end.ts),
        milliseconds(duration),
        end and (end.message or (end.status == "failure" and first_error) or None),
        len(errors),
        levels.count("warning"),
        len(facts),
        None if None in sent else sum(sent),
    )


def step_rows(facts, run_ended):
    steps = [fact for fact in facts if fact[2].kind.startswith("step_")]
    for step, own in grouped(steps, lambda _, __, event: event.step).items():
        spans = [span(part, "step_start", "step_end") for part in parts(own)]
        starts = [start for start, _, _ in spans if start is not None]
        outcomes = [end.status for _, end, _ in spans if end]
        durations = [duration for _, _, duration in spans if duration is not None]
        is_open = len(starts) > len(outcomes)
        if is_open and not run_ended:
            status = "running"
        elif "failure" in outcomes:
            status = "failure"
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
    meters = grouped([fact for fact in facts if fact[2].kind == "meter"], lambda _, __, e: (e.step, e.label))
    totals = {
        key: sum(
            max(of_kind(part, "meter"), key=lambda e: (order(e), e.ts, e.count)).count for part in parts(own)
        )
        for key, own in meters.items()
    }
    for (step, label), own in meters.items():
        events, count = of_kind(own, "meter"), totals[step, label]
        named = greatest(event.reference for event in events)
        reference = greatest(event.reference_count for event in events)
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


def parent_of(run_id, by_run):
    headers = [header for header, _, _ in by_run[run_id]]
    if (stated := greatest(header.parent_id for header in headers)) not in (None, run_id):
        return stated
    wanted = greatest(header.parent_alias for header in headers)
    for other, facts in by_run.items():
        aliases = [header.alias for header, _, _ in facts] + [event.alias for _, _, event in facts]
        if wanted and other != run_id and wanted in aliases:
            return other
    return None


def root_of(run_id, parents):
    path = [run_id]
    while (parent := parents.get(path[-1])) and parent not in path:
        path.append(parent)
    return min(path[path.index(parent) :]) if parent else path[-1]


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
        groups[key(*fact)].append(fact)
    return groups


def parts(facts):
    return grouped(facts, lambda _, emitter, event: (emitter, event.part)).values()


def of_kind(facts, kind):
    return [event for _, _, event in facts if event.kind == kind]


def order(event):
    return event.seq if event.order is None else event.order


def greatest(values):
    return max((value for value in values if value is not None), default=None)


def moment(ts):
    return None if ts is None else datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=ts)


def milliseconds(microseconds):
    return None if microseconds is None else (microseconds + 500) // 1000
