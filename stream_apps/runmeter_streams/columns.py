"""Messages as columns."""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain

import msgspec
import pyarrow as pa
import pyruhvro

from runmeter_schemas.codec import AVRO_SCHEMA_PATH
from runmeter_schemas.events import Message, RunHeader

# pyruhvro ignores bytes after a record. So a mark is appended to each body and read as one more field:
# if anything else is read there, the body was too long or too short.
_END_MARK, _END_VALUE = b"\xb6\xc9\xd3\xa5\x09", 1_247_441_499
_STOPPER, _STOPPER_NUMBER = b"\x00" + _END_MARK, str(_END_VALUE)  # names no union branch
_schema = json.loads(AVRO_SCHEMA_PATH.read_text())
_MARKED_SCHEMA = json.dumps(
    {**_schema, "fields": [*_schema["fields"], {"name": "end", "type": "long"}]}, separators=(",", ":")
)

SCHEMA = pyruhvro.deserialize_array([], json.dumps(_schema)).schema
_HEADER, _EVENTS = SCHEMA.field("run").type, SCHEMA.field("events").type
pa.array([])  # the first call imports pandas, which should not hold up the first batch


def from_messages(messages: Sequence[Message]) -> pa.RecordBatch:
    astuple = msgspec.structs.astuple
    distinct: dict[RunHeader, int] = {}
    header_numbers = [distinct.setdefault(message.run, len(distinct)) for message in messages]
    headers = pa.array(list(map(astuple, distinct)), _HEADER).take(pa.array(header_numbers, pa.int32()))
    event_lists = [message.events for message in messages]
    events = pa.array(list(map(astuple, chain.from_iterable(event_lists))), _EVENTS.value_type)
    offsets = pa.array(list(accumulate(map(len, event_lists), initial=0)), pa.int32())
    emitters = pa.array([message.emitter for message in messages], pa.int64())
    return pa.record_batch([headers, pa.ListArray.from_arrays(offsets, events, _EVENTS), emitters], SCHEMA)


def from_avro(bodies: Sequence[bytes]) -> tuple[pa.RecordBatch, dict[int, str]]:
    """The good bodies in order, and what is wrong with the one at each other position."""
    good = dict(enumerate([body + _END_MARK for body in bodies]))
    problems: dict[int, str] = {}
    # The decoder fails a whole list without saying where. Look for the bad ones cheaply, then thoroughly.
    for check in (_parse_only, _decode):
        try:
            return _decode(list(good.values())), problems
        except ValueError:
            positions = list(good)
            for index, problem in _bisect(list(good.values()), check):
                problems[positions[index]] = problem
                del good[positions[index]]
    return _decode(list(good.values())), problems


def _decode(bodies: list[bytes]) -> pa.RecordBatch:
    batch = pyruhvro.deserialize_array(bodies, _MARKED_SCHEMA)
    batch.validate(full=True)  # pyruhvro does not check UTF-8
    if batch["end"].unique().to_pylist() not in ([], [_END_VALUE]):
        raise ValueError("its length does not match its content")
    return batch.drop_columns("end")


def _parse_only(bodies: list[bytes]) -> None:
    """Making columns is most of what a short list costs, so end it with a body that is known to fail."""
    try:
        pyruhvro.deserialize_array([*bodies, _STOPPER], _MARKED_SCHEMA)
    except ValueError as error:
        if _STOPPER_NUMBER not in str(error):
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
