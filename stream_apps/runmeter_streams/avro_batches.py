"""Many Avro messages to Arrow in one call, and the bad ones among them."""

import json
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
import pyruhvro

from runmeter_schemas.codec import AVRO_SCHEMA_PATH, avro_prefix

# pyruhvro ignores bytes after a record. So a mark is appended to each body and read as one more field:
# if anything else is read there, the body was too long or too short.
_END_MARK, _END_VALUE = b"\xb6\xc9\xd3\xa5\x09", 1_247_441_499
# An empty run id, then a union branch that does not exist, and whose number the error gives.
_STOPPER, _STOPPER_BRANCH = b"\x00\xb8\xc9\xd3\xa5\x09", "1247441500"
_schema = json.loads(AVRO_SCHEMA_PATH.read_text())
_schema["fields"].append({"name": "end", "type": "long"})
_MARKED_SCHEMA = json.dumps(_schema, separators=(",", ":"))
_TYPES = pyruhvro.deserialize_array([], _MARKED_SCHEMA).schema
HEADER_TYPE, EVENT_TYPE = _TYPES.field("run").type, _TYPES.field("events").type.value_type
pa.array([])  # the first call imports pandas, which should not hold up the first batch


def read_avro(payloads: Sequence[bytes]) -> tuple[pa.RecordBatch, dict[int, str]]:
    """The good messages in order, and what is wrong with the one at each other position.

    The decoder fails a whole list without saying where. So look for bad bodies cheaply, then thoroughly.
    """
    start = len(avro_prefix())
    bodies = [payload[start:] + _END_MARK for payload in payloads]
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
