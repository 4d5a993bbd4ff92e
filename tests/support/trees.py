"""Runs written out by their times, in seconds."""

import json

from runmeter_schemas.events import Event, Message, RunHeader

EPOCH_S = 1_780_000_000


def at(seconds):
    return round((EPOCH_S + seconds) * 1e6)


def run(run_id, *parts, start=0, end=10, status="success", message=None, job="job", **header):
    """Each part is a list of (seconds after the run's start, kind, fields)."""
    events = [(0, "run_start", {}), *(event for part in parts for event in part)]
    if status:
        events.append(
            (end - start, "run_end", {"status": status, "message": message, "sent": len(events) + 1})
        )
    numbered = [
        Event(seq, at(start + time), kind, **fields) for seq, (time, kind, fields) in enumerate(events)
    ]
    return Message(RunHeader(run_id, job, **header), numbered, emitter=1)


def step(name, start, end, rows=None, status="success", message=None, part=0, **fields):
    same = {"step": name, "part": part}
    events = [
        (start, "step_start", same | fields),
        (end, "step_end", {**same, "status": status, "message": message}),
    ]
    return events if rows is None else [*events, (end, "meter", {**same, "label": "read", "count": rows})]


def log(message, time=1, level="info", **fields):
    return [(time, "log", {"level": level, "message": message, **fields})]


def record(name, value, time=1):
    return [
        (time, "summary", {"label": name, "data": value if isinstance(value, str) else json.dumps(value)})
    ]
