"""Assert on what a job records, with no server and no files."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from runmeter._delivery import segments
from runmeter._delivery.packing import pack
from runmeter._delivery.spool import Spool
from runmeter._process import context
from runmeter._recording import lifetime
from runmeter._recording.steps import propagator, stand_in
from runmeter_schemas.events import Event, Message, RunHeader


class RecordedRun:
    """One run's events, masked and cut as they would have been sent."""

    def __init__(self, header: RunHeader) -> None:
        self.header = header
        self.id, self.job = header.id, header.job
        self.events: list[Event] = []

    @property
    def status(self) -> str | None:
        return next((event.status for event in self._of("run_end")), "running")

    @property
    def message(self) -> str | None:
        return next((event.message for event in self._of("run_end")), None)

    @property
    def params(self) -> Any:
        return msgspec.json.decode(self._of("run_start")[0].data or "{}")

    @property
    def logs(self) -> list[Event]:
        return self._of("log")

    @property
    def steps(self) -> dict[str, str]:
        """The latest status of each step, by path."""
        return {event.step: event.status or "running" for event in self._of("step_start", "step_end")}

    @property
    def meters(self) -> dict[str, int]:
        """Totals by `step/label`, or by label for the run's own meters."""
        latest = {(event.step, event.label, event.part): event.count or 0 for event in self._of("meter")}
        totals: defaultdict[str, int] = defaultdict(int)
        for (step, label, _), count in latest.items():
            totals[f"{step}/{label}" if step else f"{label}"] += count
        return dict(totals)

    @property
    def changes(self) -> dict[str, list[Any]]:
        """The records of each object in the summaries."""
        texts: defaultdict[tuple[str, int], str] = defaultdict(str)
        for event in self._of("summary"):
            texts[event.label or "", event.part or -event.seq] += event.data or ""
        objects = defaultdict(list)
        for (label, _), text in texts.items():
            objects[label].append(msgspec.json.decode(text))
        return dict(objects)

    def _of(self, *kinds: str) -> list[Event]:
        return [event for event in self.events if event.kind in kinds]


class Capture:
    def __init__(self) -> None:
        self.spool = Spool(None)

    @property
    def runs(self) -> list[RecordedRun]:
        """The runs so far, in the order that they started."""
        lifetime.catch_up()
        self.spool.seal()
        runs: dict[str, RecordedRun] = {}
        for segment in self.spool.sealed:
            for run_id, payload in pack(segments.read(segment), "json"):
                message = msgspec.json.decode(payload, type=Message)
                runs.setdefault(run_id, RecordedRun(message.run)).events += message.events
        return list(runs.values())

    @property
    def events(self) -> list[Event]:
        return [event for run in self.runs for event in run.events]

    def run(self, job: str | None = None) -> RecordedRun:
        """The only run, or the only run of this job."""
        runs = self.runs
        found = [run for run in runs if job in (None, run.job)]
        if len(found) != 1:
            raise AssertionError(
                f"expected one run of {job or 'any job'}, but {[run.job for run in runs]} ran"
            )
        return found[0]


@contextmanager
def capture() -> Iterator[Capture]:
    """Keep the runs that this block and its threads and tasks start, and send nothing."""
    captured = Capture()
    outermost = stand_in(RunHeader(""))
    outermost.capturing = captured.spool
    propagator.follow(outermost)
    token = context.entered.set(outermost)
    try:
        yield captured
    finally:
        context.entered.reset(token)
        outermost.is_open = False
        propagator.unfollow(outermost)
