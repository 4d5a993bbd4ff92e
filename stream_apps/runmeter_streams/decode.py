"""Payloads to checked columns. Whatever is wrong becomes a refusal, and the rest carries on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_args

import polars as pl
from polars import col

from runmeter_schemas.codec import encode
from runmeter_schemas.events import Event, Kind, Level, Message, Refusal, RunHeader
from runmeter_streams import columns
from runmeter_streams.inputs import Inputs
from runmeter_streams.parse import parse
from runmeter_streams.rules import EVENT_RULES, HEADER_RULES

HEADER_FIELDS = RunHeader.__struct_fields__[1:]
EVENT_FIELDS = Event.__struct_fields__
_ENUMS = {"kind": pl.Enum(get_args(Kind)), "level": pl.Enum(get_args(Level))}


@dataclass
class Batch:
    inputs: Inputs
    headers: pl.DataFrame  # a row a message: `message_no`, `input`, `received_at`, `emitter` and the header
    events: pl.DataFrame  # a row an event: `message_no` and its fields
    refusals: list[tuple[int, Refusal]]  # each with the index of its input
    rewritten: set[int]  # inputs that were not messages as they stood

    def drop(self, unwanted: pl.DataFrame) -> None:
        """Take out these rows of `headers`, and their events."""
        if unwanted.height:
            keep = ~col("message_no").is_in(unwanted["message_no"].implode())
            self.headers, self.events = self.headers.filter(keep), self.events.filter(keep)

    def refuse(self, refused: pl.DataFrame) -> None:
        """Refuse these rows of `headers`, each for its `reason`."""
        if refused.height:
            for row, message in zip(refused.iter_rows(named=True), self.messages(refused), strict=True):
                origin = self.inputs.arrival(row["input"]).origin
                self.refusals.append((row["input"], Refusal(origin, row["reason"], encode(message))))
            self.drop(refused)

    def messages(self, headers: pl.DataFrame) -> Iterator[Message]:
        """These rows of `headers` as messages again."""
        events: dict[int, list[Event]] = {number: [] for number in headers["message_no"]}
        wanted = self.events.filter(col("message_no").is_in(headers["message_no"].implode()))
        for number, *values in wanted.select("message_no", *EVENT_FIELDS).iter_rows():
            events[number].append(Event(*values))
        for row in headers.iter_rows(named=True):
            yield _message(row, events[row["message_no"]])


def decode(inputs: Inputs) -> Batch:
    parsed = parse(inputs)
    avro, problems = columns.from_avro(parsed.avro_bodies)
    for position, problem in problems.items():
        index = parsed.avro_inputs[position]
        parsed.refusals.append((index, inputs.refusal(index, f"malformed Avro: {problem}")))
    avro_inputs = [index for position, index in enumerate(parsed.avro_inputs) if position not in problems]

    json = parsed.json.columns()
    input_of = pl.Series("input", parsed.json_inputs + avro_inputs, pl.UInt32)
    received_at = pl.Series("received_at", inputs.received_at, pl.Int64).gather(input_of)
    headers = _stack(json.headers, avro.headers).rename({"id": "run_id"}).hstack([input_of, received_at])
    headers = headers.with_row_index("message_no")
    events = _stack(json.events, avro.events.with_columns(col("message_no") + json.headers.height))
    events = events.with_columns(col(name).cast(enum) for name, enum in _ENUMS.items())
    batch = Batch(inputs, headers, events, parsed.refusals, parsed.rewritten)
    _refuse_broken_events(batch)
    batch.refuse(headers.filter(HEADER_RULES.broken).with_columns(HEADER_RULES.reason))
    return batch


def _stack(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    """With no copy where a batch is all of one format."""
    return pl.concat([frame for frame in (first, second) if frame.height] or [first], rechunk=True)


def _refuse_broken_events(batch: Batch) -> None:
    broken = batch.events.select(EVENT_RULES.broken).to_series()
    if not broken.any():
        return
    refused = batch.events.filter(broken).with_columns(EVENT_RULES.reason)
    headers = batch.headers[refused["message_no"]]
    for header, row in zip(headers.iter_rows(named=True), refused.iter_rows(named=True), strict=True):
        event = Event(*(row[name] for name in EVENT_FIELDS))
        origin = batch.inputs.arrival(header["input"]).origin + (
            f", seq {event.seq}" if event.order is None else ""
        )
        batch.refusals.append(
            (header["input"], Refusal(origin, row["reason"], encode(_message(header, [event]))))
        )
    batch.events = batch.events.filter(~broken)


def _message(header: dict[str, Any], events: list[Event]) -> Message:
    return Message(
        RunHeader(header["run_id"], *(header[name] for name in HEADER_FIELDS)), events, header["emitter"]
    )
