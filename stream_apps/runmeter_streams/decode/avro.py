"""Many Avro messages to Arrow in one call, and the bad ones among them."""

import json
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyruhvro

from runmeter_common.halving import isolate
from runmeter_schemas.codec import AVRO_PREFIX_BYTES, avro_prefix, avro_versions
from runmeter_streams.decode.resolution import resolve

# pyruhvro ignores bytes after a record. So a mark is appended to each body and read as one more field:
# if anything else is read there, the body was too long or too short.
_END_MARK, _END_VALUE = b"\xb6\xc9\xd3\xa5\x09", 1_247_441_499
# A mark of 1, then zeros. Those are valid for every type, so a body that was cut short reads on into them.
_PADDING = b"\x02" + bytes(250)
_WRONG_LENGTH = "its length does not match its content"
pa.array([])  # the first call imports pandas, which should not hold up the first batch


class AvroReader:
    """Reads the messages of one version of the schema."""

    def __init__(self, path: Path) -> None:
        schema = json.loads(path.read_text())
        schema["fields"].append({"name": "end", "type": "long"})
        self.marked_schema = json.dumps(schema, separators=(",", ":"))
        self._empty = self._decode([])
        self.type = pa.struct(self._empty.drop_columns("end").schema)

    def read(self, payloads: Sequence[bytes]) -> tuple[pa.RecordBatch, dict[int, str]]:
        """The good messages in order, with today's fields, and what is wrong at each other position."""
        problems: dict[int, str] = {}
        try:
            messages = self._decode(payloads)
        except ValueError:  # pyruhvro fails a whole list without saying where
            problems = self._of_wrong_length(payloads)
            rest = [position for position in range(len(payloads)) if position not in problems]
            good = [self._empty]
            for index, error in isolate(
                len(rest),
                lambda some: good.append(self._decode([payloads[position] for position in rest[some]])),
                lambda error: isinstance(error, ValueError),
            ):
                problems[rest[index]] = str(error)
            messages = pa.concat_batches(good)
        return resolve(messages.drop_columns("end"), _MESSAGE_TYPE), problems

    def _of_wrong_length(self, payloads: Sequence[bytes]) -> dict[int, str]:
        """In one call, where halving takes a dozen for each. The target for 1% bad messages needs this."""
        try:
            ends = self._columns(payloads, _PADDING)["end"].to_pylist()
        except ValueError:
            return {}
        return {position: _WRONG_LENGTH for position, end in enumerate(ends) if end != 1}

    def _decode(self, payloads: Sequence[bytes]) -> pa.RecordBatch:
        batch = self._columns(payloads, _END_MARK)
        batch.validate(full=True)  # pyruhvro does not check UTF-8
        if batch["end"].unique().to_pylist() not in ([], [_END_VALUE]):
            raise ValueError(_WRONG_LENGTH)
        return batch

    def _columns(self, payloads: Sequence[bytes], suffix: bytes) -> pa.RecordBatch:
        bodies = [payload[AVRO_PREFIX_BYTES:] + suffix for payload in payloads]
        return pyruhvro.deserialize_array(bodies, self.marked_schema)


READERS = {prefix: AvroReader(path) for prefix, path in avro_versions().items()}
_MESSAGE_TYPE = READERS[avro_prefix()].type
HEADER_TYPE, EVENT_TYPE = _MESSAGE_TYPE.field("run").type, _MESSAGE_TYPE.field("events").type.value_type
