"""The Avro schema, the typed model and the fast decoders agree, with Apache's package as the authority."""

import io
import json
import os
import shutil
import subprocess
import sys
from typing import Annotated, Literal, get_args, get_origin

import avro.io
import avro.schema
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runmeter_schemas.codec import (
    AVRO_SCHEMA_PATH,
    AVRO_VERSIONS_PATH,
    avro_prefix,
    encode,
    encode_within_limit,
)
from runmeter_schemas.events import Event, Long, Message, RunHeader
from runmeter_schemas.limits import MAX_MESSAGE_BYTES
from runmeter_streams.decode import columns
from runmeter_streams.decode.avro import READERS
from runmeter_streams.decode.resolution import is_readable
from tests.warehouse.write_fixtures import FIXTURES

SCHEMA = avro.schema.parse(AVRO_SCHEMA_PATH.read_text())


def shape_of_avro(schema):
    match schema.type:
        case "record":
            return [
                (item.name, shape_of_avro(item.type), item.default if item.has_default else ...)
                for item in schema.fields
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
    return [
        (item.name, shape_of_python(item.type), ... if item.required else item.default) for item in fields
    ]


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
    from_avro, problems = READERS[avro_prefix()].read([encode(message, "avro")])
    from_json = columns.JsonColumns()
    assert not problems and not from_json.add([(7, encode(message))])
    for headers, events in (columns.from_avro(from_avro, [7]), from_json.columns()):
        assert headers.to_dicts() == [value["run"] | {"emitter": value["emitter"]}]
        assert events.to_dicts() == [event | {"header_no": 0, "input": 7} for event in value["events"]]


def test_a_large_message_is_split_with_every_event_kept_in_order():
    events = [Event(n, 1, "log", message="x" * (400_000 if n % 500 < 3 else 900)) for n in range(2000)]
    payloads = list(encode_within_limit(Message(RunHeader("a"), events)))
    assert max(map(len, payloads)) <= MAX_MESSAGE_BYTES
    assert [event for item in payloads for event in msgspec.json.decode(item, type=Message).events] == events


def test_every_version_of_the_schema_is_kept_under_its_fingerprint():
    """So today's is already kept on the day that it becomes an earlier one."""
    kept = {path.stem: avro.schema.parse(path.read_text()) for path in AVRO_VERSIONS_PATH.iterdir()}
    assert [name for name, schema in kept.items() if schema.fingerprint().hex() != name] == []
    assert all(map(is_readable, kept.values()))
    for path in (AVRO_SCHEMA_PATH, *FIXTURES.glob("*/message.avsc")):
        name = avro.schema.parse(path.read_text()).fingerprint().hex()
        assert name in kept, f"copy {path} to {AVRO_VERSIONS_PATH / name}.avsc"


LATER_RELEASE = """
import json, sys
from runmeter_schemas.codec import encode
from runmeter_schemas.events import Event, Message, RunHeader
from runmeter_streams.decode.decoder import decode
from tests.support.store import inputs

old = open(sys.argv[1], "rb").read()
new = encode(Message(RunHeader("new", team="a"), [Event(0, 2**50, "ping", weight=2)]), "avro")
batch = decode(inputs([old, old[:-2], new]))
events = batch.events.filter(input=0).drop("header_no", "input", "received_at")
[header] = batch.headers.filter(run_id="avro").rename({"run_id": "id"}).to_dicts()
print(json.dumps([
    {"run": header, "events": events.to_dicts()},
    batch.events.filter(input=2).select("kind", "weight").rows(),
    [index for index, _ in batch.dead_letters],
]))
"""


@pytest.mark.slow
def test_a_release_with_more_fields_and_symbols_reads_what_the_first_one_wrote(tmp_path):
    package = shutil.copytree(AVRO_SCHEMA_PATH.parent, tmp_path / "runmeter_schemas")
    schema = json.loads(AVRO_SCHEMA_PATH.read_text())
    header, event = schema["fields"][0]["type"]["fields"], schema["fields"][1]["type"]["items"]["fields"]
    header.insert(2, {"name": "team", "type": ["null", "string"], "default": None})
    event.insert(3, {"name": "weight", "type": "long", "default": 7})
    event[2]["type"]["symbols"].insert(0, "ping")
    (package / "message.avsc").write_text(json.dumps(schema))
    model = (package / "events.py").read_text().replace('"run_start", ', '"ping", "run_start", ')
    model = model.replace("    project: ", "    team: str | None = None\n    project: ")
    (package / "events.py").write_text(model.replace("    step: ", "    weight: Long = 7\n    step: "))
    first = FIXTURES / "0.1.0"

    output = subprocess.check_output(
        [sys.executable, "-c", LATER_RELEASE, first / "message.avro"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(FIXTURES.parents[2])])},
    )

    written_with = avro.schema.parse((first / "message.avsc").read_text())
    apache = avro.io.DatumReader(written_with, avro.schema.parse(json.dumps(schema)))
    expected = apache.read(avro.io.BinaryDecoder(io.BytesIO((first / "message.avro").read_bytes()[10:])))
    expected["run"]["emitter"] = expected.pop("emitter")
    assert {event["weight"] for event in expected["events"]} == {7}
    assert json.loads(output) == [expected, [["ping", 2]], [1]]
