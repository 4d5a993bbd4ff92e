"""The Avro schema, the typed model and the fast decoders agree, with Apache's package as the authority."""

import io
from typing import Annotated, Literal, get_args, get_origin

import avro.io
import avro.schema
import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from runmeter_schemas.codec import AVRO_SCHEMA_PATH, encode, encode_within_limit
from runmeter_schemas.events import Event, Long, Message, RunHeader
from runmeter_schemas.limits import MAX_MESSAGE_BYTES
from runmeter_streams import columns
from runmeter_streams.avro_batches import read_avro

SCHEMA = avro.schema.parse(AVRO_SCHEMA_PATH.read_text())


def shape_of_avro(schema):
    match schema.type:
        case "record":
            return [
                (one.name, shape_of_avro(one.type), one.default if one.has_default else ...)
                for one in schema.fields
            ]
        case "array":
            return {"items": shape_of_avro(schema.items)}
        case "enum":
            return tuple(schema.symbols)
        case "union":
            assert schema.schemas[0].type == "null"
            return {"optional": shape_of_avro(schema.schemas[1])}
    return schema.type


def shape_of_python(annotation):
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is list:
        return {"items": shape_of_python(arguments[0])}
    if origin is Literal:
        return arguments
    if origin is Annotated or annotation is str:
        return {Long: "long", str: "string"}[annotation]
    if origin:
        return {"optional": shape_of_python(arguments[0])}
    fields = msgspec.structs.fields(annotation)
    return [(one.name, shape_of_python(one.type), ... if one.required else one.default) for one in fields]


def values_of(shape):
    match shape:
        case "long":
            return st.integers(-(2**63), 2**63 - 1)
        case "string":
            return st.text(max_size=8)
        case {"items": items}:
            return st.lists(values_of(items), max_size=3)
        case {"optional": inner}:
            return st.none() | values_of(inner)
        case tuple():
            return st.sampled_from(shape)
    return st.fixed_dictionaries({name: values_of(inner) for name, inner, _ in shape})


def test_the_avsc_and_the_typed_model_have_the_same_fields_types_order_and_defaults():
    assert shape_of_avro(SCHEMA) == shape_of_python(Message)


@settings(max_examples=40)
@given(values_of(shape_of_avro(SCHEMA)))
def test_the_fast_codecs_agree_with_apache_avro(value):
    written = io.BytesIO()
    avro.io.DatumWriter(SCHEMA).write(value, avro.io.BinaryEncoder(written))
    message = msgspec.convert(value, Message)

    assert encode(message, "avro") == b"\xc3\x01" + SCHEMA.fingerprint("CRC-64-AVRO") + written.getvalue()
    from_avro, problems = read_avro([encode(message, "avro")])
    from_json = columns.JsonColumns()
    assert not problems and not from_json.add([(7, encode(message))])
    for headers, events in (columns.from_avro(from_avro, [7]), from_json.columns()):
        assert headers.to_dicts() == [value["run"] | {"emitter": value["emitter"]}]
        assert events.to_dicts() == [event | {"header_no": 0, "input": 7} for event in value["events"]]


def test_a_large_message_is_split_with_every_event_kept_in_order():
    events = [Event(n, 1, "log", message="x" * (400_000 if n % 500 < 3 else 900)) for n in range(2000)]
    payloads = list(encode_within_limit(Message(RunHeader("a"), events)))
    assert max(map(len, payloads)) <= MAX_MESSAGE_BYTES
    assert [event for one in payloads for event in msgspec.json.decode(one, type=Message).events] == events
