"""Messages as two frames: a row for each message's header and emitter, and a row for each event."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import polars as pl
import pyarrow as pa
import pyruhvro

from runmeter_schemas.codec import AVRO_SCHEMA_PATH
from runmeter_schemas.events import Event, Long, RunHeader

# pyruhvro ignores bytes after a record. So a mark is appended to each body and read as one more field:
# if anything else is read there, the body was too long or too short.
_END_MARK, _END_VALUE = b"\xb6\xc9\xd3\xa5\x09", 1_247_441_499
# An empty run id, then a union branch that does not exist, and whose number the error gives.
_STOPPER, _STOPPER_BRANCH = b"\x00\xb8\xc9\xd3\xa5\x09", "1247441500"
_schema = json.loads(AVRO_SCHEMA_PATH.read_text())
_schema["fields"].append({"name": "end", "type": "long"})
_MARKED_SCHEMA = json.dumps(_schema, separators=(",", ":"))
_TYPES = pyruhvro.deserialize_array([], _MARKED_SCHEMA).schema
pa.array([])  # the first call imports pandas, which should not hold up the first batch


class Columns(NamedTuple):
    headers: pl.DataFrame
    events: pl.DataFrame  # `message_no` is a row number in `headers`


class _Envelope(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    run: msgspec.Raw
    events: list[Event]
    emitter: Long = 0


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


class JsonColumns:
    """Collects JSON messages. Most repeat an earlier header, so each distinct one is decoded once."""

    def __init__(self) -> None:
        self.number_of: dict[bytes, int] = {}
        self.headers: list[RunHeader] = []
        self.events: list[Event] = []
        self.messages: list[int] = []  # three numbers for each: its header, its emitter, how many events

    def add(self, payload: bytes) -> None:
        """Raises, with nothing added, unless the whole message has the right types."""
        message = _decode_envelope(payload)
        header = bytes(message.run)
        if (number := self.number_of.get(header)) is None:
            self.headers.append(msgspec.json.decode(header, type=RunHeader))
            number = self.number_of[header] = len(self.number_of)
        self.events += message.events
        self.messages += number, message.emitter, len(message.events)

    def columns(self) -> Columns:
        numbers = pl.Series(self.messages, dtype=pl.Int64)
        header_numbers, emitters, sizes = (numbers.gather_every(3, offset) for offset in range(3))
        headers = _frame(self.headers, _TYPES.field("run").type)[header_numbers]
        events = _frame(self.events, _TYPES.field("events").type.value_type)
        return _columns(headers, emitters, sizes, events)


def from_avro(bodies: Sequence[bytes]) -> tuple[Columns, dict[int, str]]:
    """The good bodies in order, and what is wrong with the one at each other position."""
    batch, problems = _decode_good([body + _END_MARK for body in bodies])
    headers, events = (pl.Series(rows).struct.unnest() for rows in (batch["run"], batch["events"].flatten()))
    return _columns(
        headers, pl.Series(batch["emitter"]), pl.Series(batch["events"].value_lengths()), events
    ), problems


def _columns(headers: pl.DataFrame, emitters: pl.Series, sizes: pl.Series, events: pl.DataFrame) -> Columns:
    row_numbers = pl.int_range(events.height, dtype=pl.Int64, eager=True)
    message_no = sizes.cast(pl.Int64).cum_sum().search_sorted(row_numbers, "right")
    return Columns(headers.with_columns(emitter=emitters), events.with_columns(message_no=message_no))


def _frame(structs: Sequence[msgspec.Struct], row_type: pa.DataType) -> pl.DataFrame:
    return pl.Series(pa.array(list(map(msgspec.structs.astuple, structs)), row_type)).struct.unnest()


def _decode_good(bodies: list[bytes]) -> tuple[pa.RecordBatch, dict[int, str]]:
    """The decoder fails a whole list without saying where. Look for bad bodies cheaply, then thoroughly."""
    positions = list(range(len(bodies)))
    problems: dict[int, str] = {}
    for check in (_parse_only, _decode):
        try:
            return _decode(bodies), problems
        except ValueError:
            for index, problem in reversed(list(_bisect(bodies, check))):
                problems[positions.pop(index)] = problem
                del bodies[index]
    return _decode(bodies), problems


def _decode(bodies: list[bytes]) -> pa.RecordBatch:
    batch = pyruhvro.deserialize_array(bodies, _MARKED_SCHEMA)
    batch.validate(full=True)  # pyruhvro does not check UTF-8
    if batch["end"].unique().to_pylist() not in ([], [_END_VALUE]):
        raise ValueError("its length does not match its content")
    return batch


def _parse_only(bodies: list[bytes]) -> None:
    """Making columns is most of what a short list costs, so end it with a body that is known to fail."""
    try:
        pyruhvro.deserialize_array([*bodies, _STOPPER], _MARKED_SCHEMA)
    except ValueError as error:
        if _STOPPER_BRANCH not in str(error):
            raise


def _bisect(
    bodies: list[bytes], check: Callable[[list[bytes]], object], start: int = 0
) -> Iterator[tuple[int, str]]:
    try:
        check(bodies)
    except ValueError as error:
        if len(bodies) == 1:
            yield start, str(error)
        else:
            half = len(bodies) // 2
            yield from _bisect(bodies[:half], check, start)
            yield from _bisect(bodies[half:], check, start + half)
