"""Decoded events on their way to the store, with the dead letters of what was refused."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

import polars as pl
from polars import col

from runmeter_schemas.codec import encode
from runmeter_schemas.events import DeadLetter, Event, Kind, Level, Message, Outcome, RunHeader
from runmeter_streams.decode.raw_batch import RawBatch

HEADER_FIELDS = RunHeader.__struct_fields__[1:]
EVENT_FIELDS = Event.__struct_fields__
AS_ENUMS = [
    col(name).cast(pl.Enum(get_args(words)))
    for name, words in (("kind", Kind), ("level", Level), ("status", Outcome))
]


@dataclass
class Batch:
    inputs: RawBatch
    headers: pl.DataFrame  # `run_id`, `emitter` and the header's fields, in rows that never move
    events: pl.DataFrame  # `header_no` (a row of `headers`), `input`, `received_at` and the event's fields
    dead_letters: list[tuple[int, DeadLetter]]  # each with the index of its input
    rewritten: set[int]  # inputs that were masked, or were not messages as they stood

    def drop(self, unwanted: pl.Series) -> None:
        """Take out the events for which this is true."""
        if unwanted.any():
            self.events = self.events.filter(~unwanted)

    def of_header(self, value: str | pl.Expr) -> pl.Series:
        """A value of each event's header."""
        return self.headers.select(value).to_series()[self.events["header_no"]]

    def refuse_messages(self, reason: pl.Expr, code: str | None = None) -> None:
        """Make a dead letter of each message for whose header `reason` is not null."""
        reasons = self.headers.select(reason).to_series()
        if reasons.count():
            refused = reasons.is_not_null()[self.events["header_no"]]
            for index, header_no, message in self.messages(self.events.filter(refused)):
                origin = self.inputs.arrival(index).origin
                letter = DeadLetter(origin, reasons[header_no], encode(message), code=code)
                self.dead_letters.append((index, letter))
            self.drop(refused)

    def refuse_events(self, refused: pl.Series, reason: pl.Expr) -> None:
        """Make a dead letter of each of these events."""
        if refused.any():
            rows = self.events.filter(refused).select("input", "header_no", reason, *EVENT_FIELDS)
            for index, header_no, why, *fields in rows.iter_rows():
                event = Event(*fields)
                origin = self.inputs.arrival(index).origin + (
                    f", seq {event.seq}" if event.order is None else ""
                )
                self.dead_letters.append(
                    (index, DeadLetter(origin, why, encode(self._message(header_no, [event]))))
                )
            self.drop(refused)

    def messages(self, events: pl.DataFrame) -> Iterator[tuple[int, int, Message]]:
        """These rows of `events` as messages again, each after its input and its header's number."""
        grouped: dict[tuple[int, int], list[Event]] = {}
        for index, header_no, *fields in events.select("input", "header_no", *EVENT_FIELDS).iter_rows():
            grouped.setdefault((index, header_no), []).append(Event(*fields))
        for (index, header_no), together in grouped.items():
            yield index, header_no, self._message(header_no, together)

    def _message(self, header_no: int, events: list[Event]) -> Message:
        *header, emitter = self.headers.row(header_no)
        return Message(RunHeader(*header), events, emitter)
