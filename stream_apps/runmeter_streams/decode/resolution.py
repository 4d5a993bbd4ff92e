"""Avro's schema resolution, for messages that were written with another schema than today's.

The `avro` package decides once for each schema whether it can be read. A message is then decoded with its
writer's schema, and each of today's fields is taken from it by name, or else has its default.
"""

from functools import cache

import avro.schema
import pyarrow as pa
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaIncompatibilityType

from runmeter_schemas.codec import AVRO_SCHEMA_PATH

# By Avro's rules these fail only the message that uses the symbol or the branch.
_UP_TO_EACH_MESSAGE = {
    SchemaIncompatibilityType.missing_enum_symbols,
    SchemaIncompatibilityType.missing_union_branch,
}


def is_readable(written_with: avro.schema.Schema) -> bool:
    checker = ReaderWriterCompatibilityChecker()  # type: ignore[no-untyped-call]
    result = checker.get_compatibility(_todays(), written_with)
    return set(result.incompatibilities) <= _UP_TO_EACH_MESSAGE


def resolve(messages: pa.RecordBatch, todays_type: pa.StructType) -> pa.RecordBatch:
    """Messages of a readable schema, with today's fields."""
    return pa.RecordBatch.from_struct_array(_resolve(messages.to_struct_array(), _todays(), todays_type))


def _resolve(values: pa.Array, schema: avro.schema.Schema, target: pa.DataType) -> pa.Array:
    if values.type == target:
        return values
    if isinstance(schema, avro.schema.ArraySchema):
        items = _resolve(values.values, schema.items, target.value_type)
        return pa.ListArray.from_arrays(values.offsets, items, target)
    if isinstance(schema, avro.schema.RecordSchema):
        written = dict(zip(values.type.names, values.flatten(), strict=True))
        columns = [
            _resolve(written[field.name], schema.fields_dict[field.name].type, field.type)
            if field.name in written
            else pa.repeat(pa.scalar(schema.fields_dict[field.name].default, field.type), len(values))
            for field in target
        ]
        return pa.StructArray.from_arrays(columns, fields=list(target))
    return values.cast(target)


@cache
def _todays() -> avro.schema.Schema:
    return avro.schema.parse(AVRO_SCHEMA_PATH.read_text())
