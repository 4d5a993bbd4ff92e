"""While Kafka is away, a job that posts gets its answer, and what is accepted is kept."""

import uuid

from runmeter_cli.local_kafka import free_port
from tests.faults.rig import Broker
from tests.support.server import eventually


def lineage_event(job, kind):
    run = {"runId": str(uuid.uuid5(uuid.NAMESPACE_URL, job))}
    about = {"run": run, "job": {"namespace": "dbt", "name": job}, "producer": "https://example.com/dbt"}
    return {"eventType": kind, "eventTime": "2027-01-04T02:00:00Z", **about}


def test_events_go_straight_to_the_store_while_kafka_is_away(launch, tmp_path):
    broker = Broker(tmp_path / "kafka")
    broker.start()
    try:
        server = launch("up", KAFKA=broker.address)
    finally:
        broker.kill()
    for kind in ("START", "FAIL"):
        assert server.request("/api/v1/lineage", lineage_event("model", kind))[0] == 200
    assert server.request("/api/v1/events", b"{")[0] == 422
    assert server.rows("SELECT job, status FROM runs") == [("model", "failure")]
    assert server.rows("SELECT count() FROM dead_letters") == [(1,)]


def test_a_server_that_waits_to_start_says_so(launch):
    server = launch("serve", wait=False, CLICKHOUSE=f"http://127.0.0.1:{free_port()}/away")
    server.wait_for_output("waiting for ClickHouse")
    answer = eventually(lambda: server.request("/api/v1/lineage", lineage_event("model", "START")))
    assert answer == (503, {"error": "runmeter is still starting"})
    assert server.stop() == 0
