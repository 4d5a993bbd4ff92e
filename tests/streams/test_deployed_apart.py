"""Workers and servers as separate processes, on real Kafka and a ClickHouse that they reach over HTTP."""

import signal
import time
from itertools import chain

from runmeter_common.settings import Settings
from runmeter_schemas.events import Event, Message, RunHeader
from runmeter_streams.kafka_admin import KafkaAdmin
from tests.support.server import eventually

NOW = time.time_ns() // 1000
QUICK_REBALANCE = {"KAFKA_SESSION_TIMEOUT_MS": 6000, "KAFKA_HEARTBEAT_INTERVAL_MS": 300}


def counting_run(run_id, job, lines):
    events = [Event(n, NOW + n, "log", level="info", message=f"line {n}") for n in range(lines)]
    events += [Event(lines + n, NOW, "meter", label="rows", count=n + 1) for n in range(lines)]
    events.append(Event(2 * lines, NOW + lines, "run_end", status="success", sent=2 * lines + 1))
    return [Message(RunHeader(run_id, job), events[n : n + 50], 1) for n in range(0, len(events), 50)]


def totals(job):
    mine = f"run_id IN (SELECT run_id FROM runs WHERE job = '{job}')"
    return f"""
        SELECT count(), sum(events_received), sum(events_expected),
            (SELECT count() FROM logs WHERE {mine}), (SELECT sum(count) FROM meters WHERE {mine})
        FROM runs WHERE job = '{job}' AND status = 'success'"""


def test_killing_workers_mid_stream_loses_and_doubles_nothing(launch, kafka, clickhouse, unique):
    shared = {"KAFKA": kafka, "CLICKHOUSE": clickhouse, **QUICK_REBALANCE}
    # Started together, so that they also race to migrate.
    first, second, server = (launch(name, wait=False, **shared) for name in ("worker", "worker", "serve"))
    for process in (first, second, server):
        process.wait_until_ready()

    def publish(numbers):
        for format, some in ("json", numbers[::2]), ("avro", numbers[1::2]):
            runs = (counting_run(f"{unique}-{n}", unique, 250) for n in some)
            server.send(*chain(*runs), format=format, KAFKA=kafka)

    publish(range(20))
    eventually(lambda: server.rows(f"SELECT 1 FROM runs WHERE job = '{unique}'"))
    publish(range(20, 30))
    first.kill()
    publish(range(30, 40))
    server.expect(totals(unique), [(40, 40 * 501, 40 * 501, 10_000, 10_000)])
    assert second.stop(signal.SIGTERM) == 0


def test_nothing_is_committed_until_every_table_is_written(launch, kafka, clickhouse_front, unique):
    store = f"{clickhouse_front.url}/{unique}"
    shared = {"KAFKA": kafka, "CLICKHOUSE": store, "KAFKA_GROUP_ID": unique, **QUICK_REBALANCE}
    server = launch("up", **shared)
    admin = KafkaAdmin(Settings({"KAFKA": kafka}), timeout=90)
    server.send(*counting_run(f"{unique}-a", unique, 10))
    eventually(lambda: admin.committed_offsets(unique).items() >= admin.end_offsets().items())
    before = admin.committed_offsets(unique)

    clickhouse_front.fault(refuse="INSERT INTO .*run_folds")
    try:
        server.send(*counting_run(f"{unique}-b", unique, 10))
        eventually(lambda: server.output.count("will try again") >= 3)
        assert server.rows(f"SELECT count() FROM logs WHERE run_id = '{unique}-b'") == [(10,)]
        clickhouse_front.fault(refuse=".")
        server.send(*counting_run(f"{unique}-c", unique, 10))
        assert server.request("/api/v1/sql", b"SELECT 1", "read")[0] == 503
        assert server.stop() == 0
        assert admin.committed_offsets(unique) == before
    finally:
        clickhouse_front.fault()

    server.start().wait_until_ready()
    server.expect(totals(unique), [(3, 63, 63, 30, 30)])


def test_a_worker_rejoins_after_an_outage_longer_than_kafka_waits(launch, kafka, clickhouse_front, unique):
    brief = {**QUICK_REBALANCE, "KAFKA_MAX_POLL_INTERVAL_MS": 6000}
    store = f"{clickhouse_front.url}/{unique}"
    server = launch("up", KAFKA=kafka, CLICKHOUSE=store, KAFKA_GROUP_ID=unique, **brief)
    admin = KafkaAdmin(Settings({"KAFKA": kafka}), timeout=90)
    eventually(lambda: admin.has_members(unique))
    sent = []

    def has_left():
        sent.append(f"{unique}-{len(sent)}")
        server.send(*counting_run(sent[-1], unique, 10))
        return not admin.has_members(unique)

    clickhouse_front.fault(refuse="INSERT INTO .*events")
    try:
        eventually(has_left)
    finally:
        clickhouse_front.fault()
    runs = len(sent)
    server.expect(totals(unique), [(runs, runs * 21, runs * 21, runs * 10, runs * 10)])
    eventually(lambda: sum(admin.lag(unique).values()), 0)


def test_topics_are_created_with_a_stated_retention(kafka_server, kafka):
    admin = KafkaAdmin(Settings({"KAFKA": kafka, "KAFKA_LOG_LEVEL": "3"}), timeout=90)
    for name in ("runmeter.events", "runmeter.runs"):
        assert admin.topic_config(name)["retention.ms"].value == str(14 * 86_400_000)
