"""What Hop's logging rows, execution folders and console logs have in common."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from runmeter_schemas.events import Event, Outcome, RunHeader
from runmeter_schemas.identity import content_id, content_number
from runmeter_sources.hop.text import LogEntry
from runmeter_sources.parsing import cells
from runmeter_sources.parsing.cells import safe_name, text, to_json

COUNTERS = ("input", "output", "read", "written", "updated", "rejected")
_ACTION = re.compile(
    r"Starting action \[(.*)\]$|Finished action \[(.*)\] \(result=\[(true|false)\]\)$", re.MULTILINE
)


def run_id(channel: str) -> str:
    return content_id("hop", channel)


def alias(channel: str) -> str | None:
    """A child names the log channel of whatever called it: an action, a transform or a run."""
    return f"hop:{channel[:200]}" if channel else None


def header(
    kind: str, channel: str, name: str, filename: object, parent: object, zone: str | None
) -> RunHeader:
    return RunHeader(
        run_id(channel),
        safe_name(name),
        source="hop",
        source_id=channel[:200],
        alias=alias(channel),
        parent_alias=alias(text(parent)),
        timezone=zone,
        details=details(kind, filename),
    )


def details(kind: str, filename: object = None) -> str:
    """A run's details, as JSON.

    A header has no `order`, and `run_folds.details` is stored as the greatest text. So `type` comes first
    only where the file is known, to make the fuller details win.
    """
    return to_json(
        {"type": kind, "filename": safe_name(filename)} if filename else {"filename": None, "type": kind}
    )


def outcome(status: str, failed: bool) -> Outcome:
    if failed or "with errors" in status:
        return "failure"
    return "stopped" if status.startswith(("Stopped", "Halt")) else "success"


def has_ended(status: str) -> bool:
    return status.startswith(("Finished", "Stopped"))


def span(start: int | None, end: int) -> int | None:
    return end - start if start is not None and start <= end else None


def meters(step: str, part: int, totals: Mapping[str, int | None], ts: int, snapshot: str) -> Iterator[Event]:
    """Totals since the start, so a later snapshot replaces an earlier one."""
    seq = content_number("meter", step, str(part), snapshot, *map(str, totals.values()))
    for number, (label, total) in enumerate(totals.items()):
        if total is not None:
            yield Event(seq ^ number, ts, "meter", step, part=part, label=label, count=total, order=ts)


class Action(NamedTuple):
    name: str
    part: int
    ts: int


class Actions:
    """A workflow's actions, as its own log lines tell them."""

    def __init__(self) -> None:
        self.open: dict[str, list[Action]] = {}  # by name
        self.last_failed = False  # the result of the action that started last, which is the workflow's
        self.latest: Action | None = None
        self._just_finished: Action | None = None

    def read(self, line: LogEntry, seq: int) -> Event | None:
        """`seq` is the line's identity in its run."""
        found = _ACTION.match(line.message)
        successor, self._just_finished = self._just_finished, None
        if found is None:
            return None
        seq = content_number("action", str(seq))
        if found[1] is not None:
            self.latest = Action(cells.name(found[1]) or "action", seq, line.ts)
            self.open.setdefault(self.latest.name, []).append(self.latest)
            return Event(seq, line.ts, "step_start", self.latest.name, part=seq, order=line.ts)
        name = cells.name(found[2]) or "action"
        action = self.open[name].pop() if self.open.get(name) else None
        ts, failed = line.ts, found[3] == "false"
        if action:
            self._just_finished = action
            # Before Hop 2.18 these lines come together at the end, last action first.
            if successor and successor.ts > action.ts:
                ts = successor.ts
        if action in (None, self.latest):
            self.last_failed = failed
        return Event(
            seq,
            ts,
            "step_end",
            name,
            part=action.part if action else seq,
            status="failure" if failed else "success",
            duration_us=span(action and action.ts, ts),
            order=ts + 1,
        )
