"""Many Avro messages to Arrow in one call, and the bad ones among them."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyruhvro

from runmeter_schemas.codec import AVRO_PREFIX_BYTES, avro_prefix, avro_versions
from runmeter_streams.decode.resolution import resolve

# pyruhvro ignores bytes after a record. So a mark is appended to each body and read as one more field:
# if anything else is read there, the body was too long or too short.
_END_MARK, _END_VALUE = b"\xb6\xc9\xd3\xa5\x09", 1_247_441_499
# Zeros are a valid value of every type. So with this, a body that was cut short is mostly read to its end
# as well, and the last field is 1 only where the body was whole.
_FILLER = b"\x02" + bytes(250)
# An empty run id, then a union branch that does not exist, and whose number the error gives.
_STOPPER, _STOPPER_BRANCH = b"\x00\xb8\xc9\xd3\xa5\x09", "1247441500"
_WRONG_LENGTH = "its length does not match its content"
pa.array([])  # the first call imports pandas, which should not hold up the first batch


class AvroReader:
    """Reads the messages of one version of the schema."""

    def __init__(self, path: Path) -> None:
        schema = json.loads(path.read_text())
        schema["fields"].append({"name": "end", "type": "long"})
        self.marked_schema = json.dumps(schema, separators=(",", ":"))
        self.type = pa.struct(self._columns([]).drop_columns("end").schema)

    def read(self, payloads: Sequence[bytes]) -> tuple[pa.RecordBatch, dict[int, str]]:
        """The good messages in order, with today's fields, and what is wrong at each other position.

        The decoder fails a whole list without saying where. So look for bad bodies cheaply, then thoroughly.
        """
        start = AVRO_PREFIX_BYTES
        positions = list(range(len(payloads)))
        problems: dict[int, str] = {}
        for search in (self._plainly_bad, self._all_bad):
            try:
                messages = self._decode([payloads[position][start:] + _END_MARK for position in positions])
                break
            except ValueError:
                found = search([payloads[position][start:] for position in positions])
                problems |= {positions[index]: problem for index, problem in found.items()}
                positions = [position for position in positions if position not in problems]
        else:
            messages = self._decode([payloads[position][start:] + _END_MARK for position in positions])
        return resolve(messages.drop_columns("end"), _MESSAGE_TYPE), problems

    def _plainly_bad(self, bodies: list[bytes]) -> dict[int, str]:
        filled = [body + _FILLER for body in bodies]
        problems = dict(_bisect(filled, self._parse_only))
        parsed = [index for index in range(len(filled)) if index not in problems]
        ends = self._columns([filled[index] for index in parsed])["end"]
        return problems | {
            index: _WRONG_LENGTH for index, end in zip(parsed, ends.to_pylist(), strict=True) if end != 1
        }

    def _all_bad(self, bodies: list[bytes]) -> dict[int, str]:
        return dict(_bisect([body + _END_MARK for body in bodies], self._decode))

    def _decode(self, bodies: list[bytes]) -> pa.RecordBatch:
        batch = self._columns(bodies)
        batch.validate(full=True)  # pyruhvro does not check UTF-8
        if batch["end"].unique().to_pylist() not in ([], [_END_VALUE]):
            raise ValueError(_WRONG_LENGTH)
        return batch

    def _parse_only(self, bodies: list[bytes]) -> None:
        """Making columns is most of what a short list costs, so end it with a body that is known to fail."""
        try:
            self._columns([*bodies, _STOPPER])
        except ValueError as error:
            if _STOPPER_BRANCH not in str(error):
                raise

    def _columns(self, bodies: list[bytes]) -> pa.RecordBatch:
        return pyruhvro.deserialize_array(bodies, self.marked_schema)


READERS = {prefix: AvroReader(path) for prefix, path in avro_versions().items()}
_MESSAGE_TYPE = READERS[avro_prefix()].type
HEADER_TYPE, EVENT_TYPE = _MESSAGE_TYPE.field("run").type, _MESSAGE_TYPE.field("events").type.value_type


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
