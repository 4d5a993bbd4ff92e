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
        bodies = [payload[AVRO_PREFIX_BYTES:] + _END_MARK for payload in payloads]
        good = [self._empty]
        # pyruhvro fails a whole list without saying where.
        bad = isolate(
            len(bodies),
            lambda some: good.append(self._decode(bodies[some])),
            lambda error: isinstance(error, ValueError),
        )
        problems = {position: str(error) for position, error in bad}
        messages = good[-1] if len(good) <= 2 else pa.concat_batches(good)
        return resolve(messages.drop_columns("end"), _MESSAGE_TYPE), problems

    def _decode(self, bodies: list[bytes]) -> pa.RecordBatch:
        batch = pyruhvro.deserialize_array(bodies, self.marked_schema)
        batch.validate(full=True)  # pyruhvro does not check UTF-8
        if batch["end"].unique().to_pylist() not in ([], [_END_VALUE]):
            raise ValueError("its length does not match its content")
        return batch


READERS = {prefix: AvroReader(path) for prefix, path in avro_versions().items()}
_MESSAGE_TYPE = READERS[avro_prefix()].type
HEADER_TYPE, EVENT_TYPE = _MESSAGE_TYPE.field("run").type, _MESSAGE_TYPE.field("events").type.value_type
