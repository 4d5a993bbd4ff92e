"""Writes the events of a run that never happened, on a clock of its own."""

import json
import random
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, NoReturn, Self

from runmeter_schemas.events import Event, Kind, Level, Message, RunHeader


class Failed(Exception):
    """Ends each step and run that it leaves as a failure."""


class Writer:
    def __init__(
        self, messages: list[Message], chance: random.Random, start: datetime, job: str, **facts: Any
    ) -> None:
        self.messages = messages
        self.chance = chance
        self.start = self.now = round(start.timestamp() * 1e6)
        self.path = ""
        self.events: list[Event] = []
        run_id = f"{chance.getrandbits(128):032x}"
        # As imported runs, those of earlier nights are history and alert nobody.
        self.header = RunHeader(run_id, job, context="generated", details='{"imported": true}', **facts)

    def __enter__(self) -> Self:
        self._emit("run_start")
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._end("run_end", self.start, error, sent=len(self.events) + 1)
        self.messages.append(Message(self.header, self.events, emitter=1))

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        self.path, start, error = name, self.now, None
        self._emit("step_start")
        self.log("info", "started")
        try:
            yield
        except Failed as failure:
            error = failure
            raise
        finally:
            self._end("step_end", start, error)
            self.path = ""

    @contextmanager
    def child(self, job: str) -> Iterator["Writer"]:
        above = self.header
        child = Writer(
            self.messages,
            self.chance,
            datetime.fromtimestamp(self.now / 1e6, UTC),
            job,
            project=above.project,
            source=above.source,
            parent_id=above.id,
            parent_step=self.path,
        )
        try:
            with child:
                yield child
        finally:
            self.now = child.now

    def work(self, seconds: float, **counts: int) -> None:
        self.now += round(1e6 * seconds * self.chance.uniform(0.94, 1.06))
        for label, count in counts.items():
            self.meter(label, count)
            self.log("info", f"{count:,} rows {label}")

    def meter(self, label: str, count: int, reference: str | None = None, bands: object = None) -> None:
        self._emit("meter", label=label, count=count, reference=reference, bands=bands and json.dumps(bands))

    def log(self, level: Level, message: str) -> None:
        self._emit("log", level=level, message=message)

    def summary(self, name: str, /, **record: object) -> None:
        self._emit("summary", label=name, data=json.dumps(record))

    def fail(self, message: str) -> NoReturn:
        self.log("error", message)
        raise Failed(message)

    def _end(self, kind: Kind, start: int, error: BaseException | None, **fields: Any) -> None:
        status, message = ("failure", str(error)) if error else ("success", None)
        self._emit(kind, status=status, message=message, duration_us=self.now - start, **fields)

    def _emit(self, kind: Kind, **fields: Any) -> None:
        self.events.append(Event(len(self.events), self.now, kind, self.path, **fields))
