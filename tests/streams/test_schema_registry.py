"""Confluent framing against confluent-kafka's own serializers, on real Kafka. The registry is a stand-in."""

import io
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from runmeter_cli.local_kafka import free_port, local_kafka
from runmeter_common import http_client
from runmeter_common.senders import DeliveryError
from runmeter_common.settings import Settings
from runmeter_schemas import topics
from runmeter_schemas.codec import AVRO_SCHEMA_PATH, FRAMES_TYPE, join_frames
from runmeter_schemas.events import Message
from runmeter_server.admin import dead_letters
from runmeter_streams.kafka_admin import KafkaAdmin
from tests.support.samples import NOW, a_run
from tests.support.server import eventually
from tests.support.store import put, rows

CONTEXT = SerializationContext(topics.EVENTS, MessageField.VALUE)
SMALLER_SCHEMA = """{"type": "record", "name": "runmeter.Message", "fields": [
    {"name": "run", "type": {"type": "record", "name": "RunHeader", "fields": [
        {"name": "id", "type": "string"}]}},
    {"name": "team", "type": "bytes"},
    {"name": "events", "type": {"type": "array", "items": {"type": "record", "name": "Event", "fields": [
        {"name": "seq", "type": "int"}, {"name": "ts", "type": "long"},
        {"name": "kind", "type": {"type": "enum", "name": "Kind", "symbols": ["ping", "heartbeat"]}}]}}}]}"""


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        number = self.path.partition("?")[0].rpartition("/")[2]
        found = number.isdigit() and self.server.schemas[int(number) - 1 : int(number)]
        self.answer(found and {"schema": found[0]})

    def do_POST(self):
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["schema"]
        if "/versions" in self.path and schema not in self.server.schemas:
            self.server.schemas.append(schema)
        self.answer(schema in self.server.schemas and {"id": self.server.schemas.index(schema) + 1})

    def answer(self, found):
        body = json.dumps(found or {"error_code": 40403, "message": "Schema not found"}).encode()
        # As a proxy answers when the registry behind it is gone.
        body = b"<h1>Not found</h1>" if self.server.down else body
        self.send_response(200 if found and not self.server.down else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.schemas, server.down, server.url = [], False, f"http://127.0.0.1:{server.server_port}"
        server.client = SchemaRegistryClient({"url": server.url})
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def own_kafka(tmp_path_factory):
    """Framed messages on the shared broker would be dead letters to every other test's server."""
    with local_kafka(tmp_path_factory.mktemp("kafka")) as address:
        yield address


def serialized(registry, record, schema=None):
    return AvroSerializer(registry.client, schema or AVRO_SCHEMA_PATH.read_text())(record, CONTEXT)


def test_both_directions_work_and_an_outage_of_the_registry_loses_nothing(
    registry, own_kafka, launch, clickhouse
):
    shared = {"KAFKA": own_kafka, "CLICKHOUSE": clickhouse, "SCHEMA_REGISTRY": registry.url}
    shared["KAFKA_GROUP_ID"] = "framed"
    port = free_port()
    worker, server = launch("worker", "--port", str(port), wait=False, **shared), launch("serve", **shared)
    worker.wait_until_ready()

    server.send(a_run("ours"), format="avro", **shared)
    admin = KafkaAdmin(Settings(shared), timeout=90)
    consumer = Consumer({"bootstrap.servers": own_kafka, "group.id": "reader"})
    consumer.assign([TopicPartition(*at, 0) for at in admin.end_offsets()])
    read = AvroDeserializer(registry.client)(eventually(lambda: consumer.poll(1)).value(), CONTEXT)
    consumer.close()
    assert msgspec.convert(read, Message) == a_run("ours")
    server.expect("SELECT run_id FROM runs", [("ours",)])

    eventually(lambda: admin.committed_offsets(shared["KAFKA_GROUP_ID"]), admin.end_offsets())

    beat = {"run": {"id": "smaller"}, "team": b"x", "events": [{"seq": 0, "ts": NOW, "kind": "heartbeat"}]}
    theirs = [
        serialized(registry, msgspec.to_builtins(a_run("theirs"))),
        serialized(registry, beat, SMALLER_SCHEMA),
    ]
    registry.down = True
    with pytest.raises(DeliveryError, match="schema registry answered 404"):
        server.send(a_run("waits"), format="avro", **shared)
    assert (
        server.request("/api/v1/events", join_frames(theirs), headers={"Content-Type": FRAMES_TYPE})[0] == 503
    )
    producer = Producer({"bootstrap.servers": own_kafka, "linger.ms": 60_000})  # so that they are one batch
    for payload in (*theirs, b"\0\0\0\0\x63 of no schema"):
        producer.produce(topics.EVENTS, payload, partition=0)
    assert producer.flush(60) == 0
    worker.wait_for_output("could not read a schema")

    def lag():
        worker_side = Settings(
            {"URL": f"http://127.0.0.1:{port}", "TOKEN": (worker.home / "tokens/read").read_text()}
        )
        http_client.download(worker_side, "read", "/metrics", text := io.BytesIO(), 60)
        return sum(map(float, re.findall(rb"^runmeter_lag_messages\S+ (\S+)", text.getvalue(), re.MULTILINE)))

    eventually(lag, 3)
    eventually(lambda: server.request("/readyz")[0], 200)
    registry.down = False
    server.expect(
        "SELECT run_id, events_received FROM runs ORDER BY 1", [("ours", 9), ("smaller", 1), ("theirs", 9)]
    )
    server.expect("SELECT reason LIKE '%registry schema 99%' FROM dead_letters", [(1,)])
    eventually(lag, 0)
    assert server.request("/api/v1/erase-record", {"fields": {"id": "123"}}, "admin") == (
        200,
        {"changes": 2, "near_matches": 0},
    )


def test_dead_letters_are_stored_once_the_registry_is_set(registry, warehouse, monkeypatch):
    payload = serialized(registry, msgspec.to_builtins(a_run("late")))
    assert "RUNMETER_SCHEMA_REGISTRY" in put(warehouse, payload, at=NOW)[0].reason
    with monkeypatch.context() as patch:
        patch.setattr(warehouse, "settings", warehouse.settings.override(SCHEMA_REGISTRY=registry.url))
        assert dead_letters.retry(warehouse, None, None) == {"stored": 1, "refused": 0, "reasons": {}}
    put(warehouse, payload, at=NOW)
    assert rows(warehouse, "SELECT run_id, events_received FROM runs") == [("late", 9)]
    assert rows(warehouse, "SELECT 1 FROM dead_letters") == []
