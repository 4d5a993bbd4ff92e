"""Messages as bytes: JSON, or Avro in single-object encoding. Only Avro loads fastavro, an extra."""

import io
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec

from runmeter_schemas.events import Message
from runmeter_schemas.limits import MAX_MESSAGE_BYTES

Format = Literal["json", "avro"]

AVRO_MARKER = b"\xc3\x01"
REGISTRY_MARKER = b"\x00"  # Confluent's framing: this, then a schema id in four big-endian bytes
AVRO_SCHEMA_PATH = Path(__file__).with_name("message.avsc")
# Every version of the schema, today's too, in a file that is named by its fingerprint.
AVRO_VERSIONS_PATH = Path(__file__).with_name("versions")
AVRO_PREFIX_BYTES = 10
FRAMES_TYPE = "application/vnd.runmeter.frames"


@cache
def avro_prefix() -> bytes:
    """The marker and schema fingerprint that start every Avro message."""
    from fastavro.schema import fingerprint, to_parsing_canonical_form

    return AVRO_MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(avro_schema()), "CRC-64-AVRO"))


@cache
def avro_versions() -> dict[bytes, Path]:
    """The schemas that messages are read in, by the prefix of those messages."""
    kept = {AVRO_MARKER + bytes.fromhex(path.stem): path for path in AVRO_VERSIONS_PATH.glob("*.avsc")}
    return kept | {avro_prefix(): AVRO_SCHEMA_PATH}


@cache
def avro_schema() -> Any:
    import fastavro

    return fastavro.parse_schema(msgspec.json.decode(AVRO_SCHEMA_PATH.read_bytes()))


def encode(message: Message, format: Format = "json") -> bytes:
    return msgspec.json.encode(message) if format == "json" else encode_record(msgspec.to_builtins(message))


def encode_record(message: Any) -> bytes:
    """A message that is given as dicts and lists, in Avro."""
    import fastavro

    body = io.BytesIO()
    fastavro.schemaless_writer(body, avro_schema(), message)
    return avro_prefix() + body.getvalue()


def message_in(payload: bytes) -> Message | None:
    """What this release encoded, in either format. None for anything else."""
    try:
        if not payload.startswith(AVRO_MARKER):
            return msgspec.json.decode(payload, type=Message)
        import fastavro

        body = io.BytesIO(payload.removeprefix(avro_prefix()))
        return msgspec.convert(fastavro.schemaless_reader(body, avro_schema()), Message)
    except Exception:  # fastavro has no error type of its own
        return None


def encode_within_limit(message: Message, format: Format = "json") -> Iterator[bytes]:
    """Split a message until each piece fits. A lone event that is too large comes out as it is."""
    payload = encode(message, format)
    if len(payload) <= MAX_MESSAGE_BYTES or len(message.events) < 2:
        yield payload
        return
    size = max(1, len(message.events) * MAX_MESSAGE_BYTES * 4 // (len(payload) * 5))
    for start in range(0, len(message.events), size):
        piece = Message(message.run, message.events[start : start + size], message.emitter)
        yield from encode_within_limit(piece, format)


def join_frames(payloads: Iterable[bytes]) -> bytes:
    """Several messages in one HTTP body, each after its length in four big-endian bytes."""
    return b"".join(len(payload).to_bytes(4, "big") + payload for payload in payloads)


def split_frames(body: bytes) -> Iterator[bytes]:
    position = 0
    while position < len(body):
        start = position + 4
        position = start + int.from_bytes(body[position:start], "big")
        yield body[start:position]
