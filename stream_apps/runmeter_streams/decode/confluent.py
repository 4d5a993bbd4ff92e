"""Turn payloads that are framed for a schema registry into runmeter's own."""

import io
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import avro.schema
import fastavro

from runmeter_common.schema_registry import SchemaRegistry
from runmeter_common.settings import Settings
from runmeter_schemas.codec import AVRO_MARKER, REGISTRY_MARKER, avro_versions, encode_record
from runmeter_schemas.limits import MAX_MESSAGE_BYTES
from runmeter_streams.decode.raw_batch import NATIVE, RawBatch
from runmeter_streams.decode.resolution import is_readable

_PREFIX_BYTES = 5


class RegistryDecoder:
    def __init__(self, settings: Settings) -> None:
        self.registry = SchemaRegistry.of(settings)
        self._reader_for = lru_cache(4096)(self._make_reader)

    def decode_framed(self, inputs: RawBatch) -> RawBatch:
        """Raises ServerError while the registry is away. What cannot be read stays framed, to be refused."""
        if not self.registry:
            return inputs
        payloads = [
            self._decode(payload) if payload[:1] == REGISTRY_MARKER and source == NATIVE else payload
            for payload, source in zip(inputs.payloads, inputs.sources, strict=True)
        ]
        return replace(inputs, payloads=payloads)

    def _decode(self, payload: bytes) -> bytes:
        schema_id = int.from_bytes(payload[1:_PREFIX_BYTES], signed=True)
        if schema_id > 0 and _PREFIX_BYTES < len(payload) <= MAX_MESSAGE_BYTES:
            read = self._reader_for(schema_id)
            with suppress(Exception):  # fastavro fails on bad bytes in many ways
                return read(payload[_PREFIX_BYTES:]) if read else payload
        return payload

    def _make_reader(self, schema_id: int) -> Callable[[bytes], bytes] | None:
        found = self.registry and self.registry.schema(schema_id)
        if not found:
            return None
        if found.get("schemaType") == "JSON":
            return bytes
        try:
            written_with = avro.schema.parse(found["schema"])
            for_fastavro = fastavro.parse_schema(json.loads(found["schema"]))
        except Exception:  # Protobuf, or a schema that refers to others
            return None
        if (prefix := AVRO_MARKER + written_with.fingerprint()) in avro_versions():
            return prefix.__add__
        return partial(_in_todays_schema, for_fastavro) if is_readable(written_with) else None


def _in_todays_schema(written_with: Any, body: bytes) -> bytes:
    """One at a time, since another producer's schema may have types that pyruhvro cannot read."""
    return encode_record(fastavro.schemaless_reader(io.BytesIO(body), written_with))
