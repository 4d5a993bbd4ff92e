"""Messages as two frames: a row for each distinct header and emitter, and a row for each event."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import polars as pl
import pyarrow as pa
from polars import col

from runmeter_schemas.events import Event, Long, RunHeader
from runmeter_streams.decode.avro import EVENT_TYPE, HEADER_TYPE, READERS

BAD_JSON = (msgspec.MsgspecError, UnicodeError, RecursionError)
HEADER_BYTES = 1000  # roughly what a run's header and folds take in memory, besides their text
_AVRO_BYTES_AT_ONCE = 2**20  # each call of the decoder has a cost of its own
_DTYPES = {pa.string(): pl.String, pa.int64(): pl.Int64}
_EVENTS_AS_OBJECTS = 1000  # so few stay in the processor's cache, and their memory is used again


class Columns(NamedTuple):
    headers: pl.DataFrame
    events: pl.DataFrame  # `header_no` is a row number in `headers`, and `input` says which payload held it


class _Envelope(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    run: msgspec.Raw
    events: list[Event]
    emitter: Long = 0


_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_decode_header = msgspec.json.Decoder(RunHeader).decode


class JsonColumns:
    """Collects JSON messages. Most repeat an earlier header, so each distinct one is decoded once."""

    def __init__(self) -> None:
        self.number_of: dict[tuple[bytes, int], int] = {}
        self.headers: list[RunHeader] = []
        self.events: list[Event] = []
        # These three have an item for each message.
        self.header_numbers: list[int] = []
        self.inputs: list[int] = []
        self.event_counts: list[int] = []
        self.event_chunks: list[pa.Array] = []
        self.size = 0  # in bytes, of the headers and of the events that are converted

    def add(self, payloads: Iterable[tuple[int, bytes]]) -> dict[int, Exception]:
        """Each payload comes with its input. Of one with any wrong type, only the error is kept."""
        number_of, events = self.number_of, self.events
        errors: dict[int, Exception] = {}
        for index, payload in payloads:
            try:
                message = _decode_envelope(payload)
                key = bytes(message.run), message.emitter
                if (number := number_of.get(key)) is None:
                    self.headers.append(_decode_header(message.run))
                    number = number_of[key] = len(number_of)
                    self.size += HEADER_BYTES + len(message.run)
            except BAD_JSON as error:
                errors[index] = error
                continue
            events += message.events
            self.header_numbers.append(number)
            self.inputs.append(index)
            self.event_counts.append(len(message.events))
            if len(events) >= _EVENTS_AS_OBJECTS:
                self.convert()
        return errors

    def columns(self) -> Columns:
        self.convert()
        numbers = self.header_numbers, self.inputs, self.event_counts
        header_no, inputs, sizes = (pl.Series(values, dtype=pl.UInt32) for values in numbers)
        emitters = pl.Series([emitter for _, emitter in self.number_of], dtype=pl.Int64)
        headers = _frame(_array(self.headers, HEADER_TYPE)).with_columns(emitter=emitters)
        return Columns(headers, _events(pa.concat_arrays(self.event_chunks), header_no, inputs, sizes))

    def convert(self) -> None:
        """Turn the events that are still objects into columns."""
        self.event_chunks.append(_array(self.events, EVENT_TYPE))
        self.size += self.event_chunks[-1].get_total_buffer_size()
        self.events.clear()


class AvroColumns:
    """Collects Avro messages, and decodes many at a time."""

    def __init__(self) -> None:
        self.unread: dict[int, bytes] = {}  # by input
        self.parts: list[Columns] = []
        self.size = 0  # in bytes, of `parts`
        self._unread_bytes = 0

    def add(self, payloads: dict[int, bytes], *, last: bool = False) -> list[tuple[int, str, bytes]]:
        """Returns the input, problem and payload of each bad message found, which may be an earlier one."""
        self.unread |= payloads
        self._unread_bytes += sum(map(len, payloads.values()))
        if self._unread_bytes < _AVRO_BYTES_AT_ONCE and not last:
            return []
        unread, self.unread, self._unread_bytes = self.unread, {}, 0
        bad = []
        for prefix, reader in READERS.items():
            if inputs := [index for index, payload in unread.items() if payload.startswith(prefix)]:
                messages, problems = reader.read([unread[index] for index in inputs])
                for position in sorted(problems, reverse=True):
                    index = inputs.pop(position)
                    bad.append((index, problems[position], unread[index]))
                if inputs:
                    self.parts.append(part := from_avro(messages, inputs))
                    self.size += messages["events"].nbytes + HEADER_BYTES * part.headers.height
                    self.size += int(part.headers.estimated_size())
        return bad


def from_avro(messages: pa.RecordBatch, inputs: Sequence[int]) -> Columns:
    headers = _frame(messages["run"]).with_columns(emitter=pl.Series(messages["emitter"]))
    given = [column.name for column in headers if column.null_count() < headers.height]
    first_alike = headers.with_row_index().select(col("index").first().over(given)).to_series()
    distinct = first_alike.unique().sort()
    events = _events(
        messages["events"].flatten(),
        distinct.search_sorted(first_alike),
        pl.Series(inputs, dtype=pl.UInt32),
        pl.Series(messages["events"].value_lengths()),
    )
    return Columns(headers[distinct], events)


def stack(parts: Sequence[Columns]) -> Columns:
    events, before = [], 0
    for part in parts:
        events.append(part.events.with_columns(col("header_no") + before))
        before += part.headers.height
    return Columns(pl.concat(part.headers for part in parts), pl.concat(events, rechunk=True))


def _events(rows: pa.Array, header_no: pl.Series, inputs: pl.Series, sizes: pl.Series) -> pl.DataFrame:
    """The last three have a value for each message."""
    offsets = pl.concat([pl.Series([0], dtype=pl.Int64), sizes.cast(pl.Int64).cum_sum()])
    message = pl.Series(pa.LargeListArray.from_arrays(offsets.to_arrow(), rows).value_parent_indices())
    return _frame(rows).with_columns(header_no=header_no[message], input=inputs[message])


def _array(structs: Sequence[msgspec.Struct], row_type: pa.DataType) -> pa.Array:
    return pa.array(list(map(msgspec.structs.astuple, structs)), row_type)


def _frame(rows: pa.Array) -> pl.DataFrame:
    """Most columns of most batches hold nothing. As constants, they take neither memory nor time."""
    arrays = dict(zip(rows.type.names, rows.flatten(), strict=True))
    given = {name: array for name, array in arrays.items() if not array.null_count == len(array) > 0}
    return pl.DataFrame(pa.table(given)).select(
        name if name in given else pl.lit(None, _DTYPES[array.type]).alias(name)
        for name, array in arrays.items()
    )
