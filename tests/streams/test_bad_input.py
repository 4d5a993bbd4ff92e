"""Bad input is refused alone, with its place and cause, and the rest is stored."""

import json
import os
import time

import msgspec
import pytest
from confluent_kafka import Producer
from hypothesis import given, settings
from hypothesis import strategies as st

from runmeter_schemas.codec import encode
from runmeter_schemas.events import Event, Message, RunHeader
from runmeter_schemas.limits import MAX_JSON_DEPTH, MAX_MESSAGE_BYTES, max_bytes
from runmeter_streams.decode.decoder import decode
from runmeter_streams.fold import fold
from tests.support.server import eventually
from tests.support.store import inputs, put, rows

NOW = time.time_ns() // 1000


def line(run_id, seq=0, **fields):
    return Message(
        RunHeader(run_id, "job"),
        [Event(seq, **{"ts": NOW, "kind": "log", "level": "info", "message": "ok"} | fields)],
        1,
    )


def bad_payloads(run_id):
    """Each with words that its reason must contain."""
    avro = encode(line(run_id, 100, message="abc"), "avro")
    return [
        (b"", "neither valid JSON nor Avro"),
        (b'{"run": {"id": "x"', "neither valid JSON nor Avro"),
        (b'{"run_id": "x", "kind": "log", "message": "\xff"}', "neither valid JSON nor Avro"),
        (
            b'{"run_id": "x", "kind": "summary", "label": "a", "data": ' + b"[" * 50_000,
            "neither valid JSON nor Avro",
        ),
        (b"[1]", "Expected `object`"),
        (b'{"kind": "log"}', "run_id"),
        (b'{"run_id": "x", "kind": "explode"}', "$.kind"),
        (b'{"run_id": "x", "kind": "log", "mesage": "a"}', "mesage"),
        (b'{"run_id": "x", "kind": "run_start", "ts": "2027-01-04 02:00:00"}', "timezone"),
        (b'{"run_id": "x", "kind": "meter", "label": "a", "count": 99999999999999999999}', "$.count"),
        (encode(line(run_id, 101, message="x" * 950_000)), "too large"),
        (encode(line(run_id, 102, ts=NOW // 10**6)), "`ts`"),
        (encode(line(run_id, 103, kind="meter", label="a", count=-1), "avro"), "`count`"),
        (encode(line(run_id, 104, kind="run_end")), "`status`"),
        (encode(line(""), "avro"), "run id"),
        (b"\xc3\x01" + bytes(range(8)) + avro[10:], "unknown Avro schema, with fingerprint 0001020304050607"),
        (avro[:-3], "malformed Avro"),
        (avro + b"\x00", "malformed Avro"),
        (avro.replace(b"abc", b"a\xffc"), "malformed Avro"),
    ]


def test_each_bad_message_on_kafka_is_a_dead_letter_and_its_neighbours_are_stored(
    kafka_server, kafka, unique
):
    producer, places = Producer({"bootstrap.servers": kafka}), {}
    bad = bad_payloads(unique)
    for number, (payload, cause) in enumerate(bad):

        def note(error, message, cause=cause):
            places[f"runmeter.events, partition {message.partition()}, offset {message.offset()}"] = cause

        producer.produce("runmeter.events", payload, unique, on_delivery=note)
        producer.produce(
            "runmeter.events", encode(line(unique, number), ["json", "avro"][number % 2]), unique
        )
    producer.flush(60)

    kafka_server.expect(f"SELECT count() FROM logs WHERE run_id = '{unique}'", [(len(bad),)])
    letters = kafka_server.rows("SELECT replaceRegexpOne(origin, ', seq .*', ''), reason FROM dead_letters")
    assert len(places) == len(bad)
    for place, cause in places.items():
        [reason] = [reason for origin, reason in letters if origin == place]
        assert cause in reason


def test_the_http_answer_names_each_refused_event_and_its_field(route, unique):
    server = route.server
    message = msgspec.to_builtins(
        Message(RunHeader(unique), [*line(unique, 0).events, *line(unique, 1).events])
    )
    message["events"][1]["code"] = "forty-two"
    flat = {"run_id": unique, "kind": "meter", "label": "rows"}

    status, answer = server.request(
        "/api/v1/events", [flat | {"count": "many"}, message, flat | {"count": 7}, flat]
    )

    assert (status, answer["accepted"]) == (422, 2)
    assert [(one["origin"].split(", ", 1)[1], one["reason"]) for one in answer["refused"]] == [
        ("item 1", "Expected `int | null`, got `str` - at `$.count`"),
        ("item 2, event 2", "Expected `int | null`, got `str` - at `$.code`"),
        ("item 4", "a meter event needs `count`"),
    ]
    server.expect(f"SELECT events_received FROM runs WHERE run_id = '{unique}'", [(2,)])
    server.expect(f"SELECT count() FROM dead_letters WHERE payload LIKE '%{unique}%'", [(3,)])


def test_a_dead_letter_keeps_its_payload_but_not_its_secrets(route, unique):
    payload = {"run_id": unique, "kind": "?", "message": "mysql://etl:hunter2@db/x", "password": "hunter2"}
    route.server.request("/api/v1/events", payload)
    [(kept,)] = eventually(
        lambda: route.server.rows(f"SELECT payload FROM dead_letters WHERE payload LIKE '%{unique}%'")
    )
    assert json.loads(kept) == payload | {"message": "mysql://etl:*******@db/x", "password": "*******"}


def test_an_oversized_message_cannot_jam_a_sender(route, unique):
    huge = line(unique, 1, message=os.urandom(600_000).hex())
    [reason] = route.server.send(line(unique), huge, **route.settings)
    assert "900,000" in reason
    route.server.expect(f"SELECT count() FROM logs WHERE run_id = '{unique}'", [(1,)])
    route.server.expect(f"SELECT count() FROM dead_letters WHERE payload LIKE '%{unique}%'", [(1,)])


def test_a_redelivered_bad_message_is_one_dead_letter(warehouse):
    put(warehouse, b"{", b"{")
    put(warehouse, b"{", b"{")
    assert rows(warehouse, "SELECT origin FROM dead_letters ORDER BY origin") == [("item 0",), ("item 1",)]


VALID = [
    encode(line("damaged", message="text", code=7), "json"),
    encode(line("damaged", kind="meter", label="rows", count=5, bands='{"a":[0,1]}'), "avro"),
    b'{"run_id":"damaged","kind":"summary","label":"a","data":[{"id":1}],"ts":"2027-01-04T02:00:00Z","duration_ms":1.5}',
]
DAMAGE = st.tuples(
    st.integers(0, 200),
    st.integers(0, 3),
    st.binary(max_size=4) | st.sampled_from([b"\xfe" * 9 + b"\x01", b"1e999", b"null"]),
)


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.sampled_from(VALID), st.lists(DAMAGE, min_size=1, max_size=3)), min_size=10, max_size=30
    )
)
def test_damaged_payloads_never_harm_their_batch(cases):
    payloads = []
    for payload, damages in cases:
        for position, removed, inserted in damages:
            position %= len(payload)
            payload = payload[:position] + inserted + payload[position + removed :]
        payloads += [payload, encode(line("neighbour", len(payloads)), "avro")]

    batch = decode(inputs(payloads))

    assert fold(batch)["events"]["run_id"].to_pylist().count("neighbour") == len(cases)
    assert {index for index, _ in batch.dead_letters} | set(batch.events["input"]) == set(
        range(len(payloads))
    )
    assert not [refusal for _, refusal in batch.dead_letters if "runmeter failed" in refusal.reason]


def test_every_text_field_has_a_limit_and_is_refused_by_name():
    for struct in (RunHeader, Event):
        for name in (one.name for one in msgspec.structs.fields(struct) if one.type in (str, str | None)):
            limit = min(max_bytes(name), MAX_MESSAGE_BYTES - 200)
            messages = [line("a"), line("b")]
            for message, size in zip(messages, (limit, max_bytes(name) + 1), strict=True):
                if struct is Event:
                    setattr(message.events[0], name, "x" * size)
                else:
                    message.run = msgspec.structs.replace(message.run, **{name: "x" * size})
            batch = decode(inputs(messages))
            [(index, refusal)] = batch.dead_letters
            assert (index, batch.events["input"].to_list()) == (1, [0])
            assert f"{max_bytes(name):,}" in refusal.reason
            assert name in refusal.reason or "the message is too large" in refusal.reason


def test_json_has_a_limit_on_its_depth_and_none_on_its_breadth():
    deepest = "[" * MAX_JSON_DEPTH + "]" * MAX_JSON_DEPTH
    wide = json.dumps([["[" * 1000]] * 3 + [[]] * 1000)
    batch = decode(inputs([line("a", data=data) for data in (deepest, wide, f"[{deepest}]")]))
    assert [(index, refusal.reason) for index, refusal in batch.dead_letters] == [
        (2, "`data` is nested over the limit of 900 levels")
    ]
