"""A worker decodes a few messages at a time, and checks each batch against the store."""

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from runmeter_schemas.codec import encode
from runmeter_schemas.events import Event, Message, RunHeader
from runmeter_streams.decode.decoder import Decoder, decode
from runmeter_streams.decode.raw_batch import join
from runmeter_streams.fold import fold
from runmeter_streams.write.store import store
from runmeter_warehouse.maintenance.tombstone_runs import tombstone_runs
from runmeter_warehouse.maintenance.tombstones import write_tombstones
from tests.support.samples import NOW, a_run
from tests.support.store import inputs, rows

PAYLOADS = [
    *(encode(a_run(run_id), format) for run_id in ("a", "b", "") for format in ("json", "avro")),
    encode(a_run("cut"), "avro")[:-9],
    encode(Message(RunHeader("no-level"), [Event(0, NOW, "log")])),
    b'{"run_id": "flat", "kind": "heartbeat"}',
    b"{",
]


def contents(batch):
    messages = [(index, message) for index, _, message in batch.messages(batch.events)]
    arrivals = batch.events.select("input", "received_at").rows()
    return [sorted(part, key=repr) for part in (messages, arrivals, batch.dead_letters)]


@settings(max_examples=25)
@given(st.lists(st.lists(st.sampled_from(PAYLOADS), max_size=5), min_size=1, max_size=5))
def test_a_batch_is_the_same_however_its_messages_were_taken(handfuls):
    parts = [inputs(payloads, at=NOW + number) for number, payloads in enumerate(handfuls)]
    decoder = Decoder()
    for part in parts:
        decoder.add(part)
    assert contents(decoder.finish()) == contents(decode(join(parts)))


def test_an_avro_message_cut_anywhere_is_refused_and_its_neighbours_are_not():
    whole = encode(a_run("a", note="é" * 300), "avro")
    payloads = [payload for end in range(10, len(whole)) for payload in (whole[:end], whole)]
    batch = decode(inputs(payloads))
    assert sorted((index, one.payload) for index, one in batch.dead_letters) == list(enumerate(payloads))[::2]
    assert batch.events.height == 9 * len(batch.dead_letters)


def test_long_texts_count_towards_a_batchs_size():
    for format in ("json", "avro"):
        decoder = Decoder()
        in_header = Message(RunHeader("a", details="x" * 800_000), [Event(0, NOW, "heartbeat")])
        for message in (a_run("a", note="x" * 800_000), in_header):
            decoder.add(inputs([encode(message, format)]))
        assert decoder.size > 1_600_000


def test_a_batch_that_was_folded_early_still_obeys_an_erasure(warehouse):
    batch = decode(inputs([a_run("gone"), a_run("kept")], at=NOW))
    fold(batch)
    tombstone_runs(warehouse, ["gone"])
    store(batch, warehouse)
    assert rows(warehouse, "SELECT run_id FROM runs UNION DISTINCT SELECT run_id FROM logs") == [("kept",)]


def test_a_replay_keeps_the_zone_that_replaced_an_erased_one(warehouse):
    def in_zone(zone, at):
        message = msgspec.structs.replace(a_run("a"), run=RunHeader("a", timezone=zone))
        return inputs([message], at=at)

    write_tombstones(warehouse, "run", [{"run_id": "a"}], through=NOW)
    store(decode(join([in_zone("UTC", NOW - 1), in_zone("Europe/Paris", NOW + 1)])), warehouse)
    assert rows(warehouse, "SELECT timezone, events_received FROM runs") == [("Europe/Paris", 9)]
    assert not rows(warehouse, "SELECT 1 FROM dead_letters")
