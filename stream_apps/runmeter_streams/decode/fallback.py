"""Read what is not a well-typed message as it stands: other tools' rows, flat events and bad input."""

import logging
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Raw

from runmeter_schemas.arrival import Arrival
from runmeter_schemas.codec import AVRO_MARKER, REGISTRY_MARKER, encode_within_limit
from runmeter_schemas.events import DeadLetter, Event, Long, Message, RunHeader
from runmeter_schemas.flat import read_flat
from runmeter_schemas.limits import MAX_MESSAGE_BYTES
from runmeter_sources.raw import translate
from runmeter_sources.registry import SOURCES
from runmeter_streams.decode.columns import BAD_JSON, JsonColumns
from runmeter_streams.decode.raw_batch import NATIVE, REFUSED, RawBatch, retriable

log = logging.getLogger(__name__)


class _UncheckedEvents(msgspec.Struct, forbid_unknown_fields=True):
    run: RunHeader
    events: list[Raw]
    emitter: Long = 0


def parse(inputs: RawBatch, index: int, into: JsonColumns, number: int) -> Iterator[DeadLetter]:
    """Add one input's good events under this number, and yield the rest."""
    try:
        for item in _read(inputs, index):
            if isinstance(item, DeadLetter):
                yield item
            # Through JSON again, which checks the types: a value that fits no column would fail the batch.
            elif errors := into.add((number, payload) for payload in encode_within_limit(item)):
                raise errors[number]
        return
    except msgspec.ValidationError as error:
        reason = str(error)
    except BAD_JSON as error:
        reason = f"neither valid JSON nor Avro: {error}"
    except Exception as error:  # a fault in one reader must not stall a partition or lose its input
        log.exception("could not read %s", inputs.arrival(index).origin)
        reason = f"runmeter failed to read this: {error!r}"
    yield inputs.dead_letter(index, reason)


def _read(inputs: RawBatch, index: int) -> Iterable[Message | DeadLetter]:
    payload, source = inputs.payloads[index], inputs.sources[index]
    if source == REFUSED:
        return [msgspec.msgpack.decode(payload, type=DeadLetter)]
    if source in SOURCES:
        arrival = inputs.arrival(index)
        items = translate(source, payload, arrival)
        return [retriable(item, arrival) if isinstance(item, DeadLetter) else item for item in items]
    if source != NATIVE:
        reason = f"unknown source {source!r}; known: {', '.join(SOURCES)}"
    elif len(payload) > MAX_MESSAGE_BYTES:
        reason = f"the message is too large: {len(payload):,} bytes, over the limit of {MAX_MESSAGE_BYTES:,}"
    elif payload.startswith(AVRO_MARKER):
        reason = (
            f"unknown Avro schema, with fingerprint {payload[2:10].hex()}: "
            "if a newer runmeter sent this, upgrade the server and retry it"
        )
    elif payload.startswith(REGISTRY_MARKER):
        reason = (
            f"cannot read registry schema {int.from_bytes(payload[1:5])}: "
            "RUNMETER_SCHEMA_REGISTRY is unset, or has no such schema, or this is no runmeter message"
        )
    else:
        return _read_json(payload, inputs.arrival(index))
    return [inputs.dead_letter(index, reason)]


def _read_json(payload: bytes, arrival: Arrival) -> Iterator[Message | DeadLetter]:
    fields = msgspec.json.decode(payload, type=dict[str, Raw])
    if "events" not in fields:
        yield read_flat(fields, arrival)
        return
    message = msgspec.json.decode(payload, type=_UncheckedEvents)
    events = []
    for number, text in enumerate(message.events, 1):
        try:
            events.append(msgspec.json.decode(text, type=Event))
        except BAD_JSON as error:
            alone = msgspec.json.encode(msgspec.structs.replace(message, events=[text]))
            yield DeadLetter(f"{arrival.origin}, event {number}", str(error), alone)
    yield Message(message.run, events, message.emitter)
