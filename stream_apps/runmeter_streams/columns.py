"""Messages as columns."""

import json
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import Any

import msgspec
import pyarrow as pa
import pyruhvro

from runmeter_schemas.codec import AVRO_SCHEMA_PATH
from runmeter_schemas.events import Message, RunHeader

# pyruhvro ignores bytes after a record. So a mark is appended to each body and read as one more field:
# if anything else is read there, the body was too long or too short.
_END_MARK, _END_VALUE = b"\xb6\xc9\xd3\xa5\x09", 1_247_441_499
_schema = json.loads(AVRO_SCHEMA_PATH.read_text())
_MARKED_SCHEMA = json.dumps(
    {**_schema, "fields": [*_schema["fields"], {"name": "end", "type": "long"}]}, separators=(",", ":")
)

SCHEMA = pyruhvro.deserialize_array([], json.dumps(_schema)).schema
_HEADER, _EVENTS = SCHEMA.field("run").type, SCHEMA.field("events").type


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


def from_avro(bodies: Sequence[bytes]) -> tuple[list[pa.RecordBatch], dict[int, str]]:
    """The good bodies in order, and what is wrong with the one at each other position."""
    batches, problems = [], {}
    for position, result in _bisect([body + _END_MARK for body in bodies], 0):
        if isinstance(result, str):
            problems[position] = result
        else:
            batches.append(result)
    return batches, problems


def _bisect(bodies: list[bytes], start: int) -> Iterator[tuple[int, Any]]:
    """The decoder fails a whole list without saying where, so halve it until the bad ones stand alone."""
    try:
        batch = pyruhvro.deserialize_array(bodies, _MARKED_SCHEMA)
        batch.validate(full=True)  # pyruhvro does not check UTF-8
        if batch["end"].unique().to_pylist() != [_END_VALUE]:
            raise ValueError("its length does not match its content")
    except ValueError as error:
        if len(bodies) == 1:
            yield start, str(error)
        elif half := len(bodies) // 2:
            yield from _bisect(bodies[:half], start)
            yield from _bisect(bodies[half:], start + half)
    else:
        yield start, batch.drop_columns("end")
