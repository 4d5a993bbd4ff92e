"""Whatever one event does to the gateway or the worker, it costs that event alone. An outage costs none."""

import json
import sys
from contextlib import closing
from datetime import UTC, datetime
from typing import get_args

import pytest
from confluent_kafka import Producer
from hypothesis import given, settings
from hypothesis import strategies as st

from runmeter_common.settings import Settings
from runmeter_schemas.codec import encode
from runmeter_schemas.events import Event, Kind, Message, Outcome, RunHeader
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.errors import WarehouseError
from runmeter_warehouse.migrate import migrate
from tests.support.samples import NOW
from tests.support.server import Server
from tests.support.store import put, rows

STAGES = ["decoding", "masking", "folding", "inserting", "keeping"]
# A server in which each stage raises for what holds `poison-<stage>`. Folding does so as Rust code would.
SABOTAGED = """
import sys
from runmeter_streams.decode import decoder
from runmeter_streams.write import store
from runmeter_warehouse.connection import Warehouse

class Panic(BaseException): ...

def sabotage(owner, name, stage, seen, error=ValueError):
    real = getattr(owner, name)
    def sabotaged(*arguments):
        if f"poison-{stage}" in str(seen(*arguments)):
            raise error(f"{stage} went wrong")
        return real(*arguments)
    setattr(owner, name, sabotaged)

native = lambda _, inputs: [one for one, by in zip(inputs.payloads, inputs.sources) if by == "events"]
messages = lambda batch, *_: batch.events["message"].to_list()
sabotage(decoder.Decoder, "add", "decoding", native)
sabotage(decoder, "mask_batch", "masking", messages)
sabotage(store, "fold", "folding", messages, Panic)
sabotage(Warehouse, "insert", "inserting", lambda _, table, rows: table == "events" and rows.to_pylist())
sabotage(store, "sanitize_dead_letter", "keeping", lambda refusal: refusal)
from runmeter_cli.main import main
main()
"""


@pytest.fixture(scope="module", params=["no broker", "HTTP to Kafka", "straight to Kafka"])
def sabotaged(request, tmp_path_factory, _sabotaged_servers):
    """A server, and a function that sends it payloads by one route."""
    server = _sabotaged_servers(None if request.param == "no broker" else request.getfixturevalue("kafka"))

    def send(key, payloads):
        if request.param != "straight to Kafka":
            assert server.request("/api/v1/events", b"\n".join(payloads))[0] in (200, 422)
            return
        producer = Producer({"bootstrap.servers": server.own_settings["KAFKA"]})
        for payload in payloads:
            producer.produce("runmeter.events", payload, key)
        assert producer.flush(60) == 0

    return server, send


@pytest.fixture(scope="module")
def _sabotaged_servers(tmp_path_factory):
    started = {}

    def server_for(kafka):
        if kafka not in started:
            server = Server(tmp_path_factory.mktemp("sabotaged"), **{"KAFKA": kafka} if kafka else {})
            server.program = [sys.executable, "-c", SABOTAGED]
            started[kafka] = server.start().wait_until_ready()
        return started[kafka]

    yield server_for
    for server in started.values():
        server.kill()


def line(run_id, seq, text):
    return encode(Message(RunHeader(run_id), [Event(seq, NOW, "log", level="info", message=text)], 1))


def fails_and_alerts(server, send, job):
    send(job, [json.dumps({"run_id": job, "job": job, "kind": "run_end", "status": "failure"}).encode()])
    server.expect(f"SELECT kind FROM incidents WHERE job = '{job}'", [("failed",)])


def test_a_stage_that_raises_for_one_event_costs_that_event(sabotaged, unique):
    server, send = sabotaged
    payloads = [line(unique, seq, "fine") for seq in range(20)]
    for number, stage in enumerate(STAGES[:-1]):
        payloads.insert(5 * number, line(unique, 100 + number, f"poison-{stage}"))
    payloads.insert(9, b"poison-keeping, and no JSON")
    keeping = "SELECT count() FROM dead_letters WHERE reason LIKE '%even as a dead letter'"
    [(kept_before,)] = server.rows(keeping)

    send(unique, payloads)

    server.expect(f"SELECT message, count() FROM logs WHERE run_id = '{unique}' GROUP BY 1", [("fine", 20)])
    server.expect(keeping, [(kept_before + 1,)])
    server.expect(
        "SELECT extract(payload, 'poison-(\\\\w+)') AS stage, extract(reason, '(\\\\w+) went wrong') "
        f"FROM dead_letters WHERE payload LIKE '%{unique}%' ORDER BY stage",
        [(stage, stage) for stage in sorted(STAGES[:-1])],
    )
    fails_and_alerts(server, send, f"{unique}-later")
    assert "went wrong" in server.cli("status", check=False).stdout
    assert "went wrong" in server.cli("doctor", check=False).stdout


AWKWARD = ["token={", "password=", "://a:", "%s", "{x:String}", *"\\\"'\0\ud800é😀\n"]
TEXTS = st.builds(
    lambda start, unit, times: start + unit * times,
    st.sampled_from(["", *AWKWARD]),
    st.text(st.characters(), max_size=4) | st.sampled_from(AWKWARD),
    st.sampled_from([0, 1, 1, 1, 64, 257, 5000, 150_000]),
)
NUMBERS = st.integers(-2, 2) | st.integers(-(2**64), 2**64) | st.sampled_from([2**63 - 1, 0.5, 1e308])
TIMES = st.datetimes(datetime(1969, 1, 1), datetime(2201, 1, 1), timezones=st.just(UTC)) | st.datetimes(
    timezones=st.just(UTC)
)
TEXT_FIELDS = "run_id job project context parent_id parent_alias alias host step label message event_id data"
USUAL = {"step": "s", "label": "l", "message": "m", "count": 1}
FLAT_EVENTS = st.builds(
    lambda *parts: {name: value for part in (USUAL, *parts) for name, value in part.items()},
    st.fixed_dictionaries(
        {
            "run_id": st.sampled_from(["odd-a", "odd-b", "odd-c"]),
            "kind": st.sampled_from(get_args(Kind)),
            "status": st.sampled_from(get_args(Outcome)),
        },
        optional={"ts": TIMES.map(datetime.isoformat)},
    ),
    st.dictionaries(st.sampled_from([*TEXT_FIELDS.split(), "level"]), TEXTS, max_size=3),
    st.dictionaries(st.sampled_from(["count", "part", "duration_ms", "heartbeat_s"]), NUMBERS, max_size=1),
)


def test_no_text_size_or_time_costs_another_event(sabotaged, unique):
    server, send = sabotaged
    sent = []

    @settings(max_examples=8)
    @given(st.lists(FLAT_EVENTS, min_size=10, max_size=15))
    def send_between_good_ones(events):
        payloads = []
        for event in events:
            sent.append(event)
            payloads += [json.dumps(event).encode()[:990_000], line(unique, len(sent), "fine")]
        send(unique, payloads)

    send_between_good_ones()

    server.expect(f"SELECT count() FROM logs WHERE run_id = '{unique}'", [(len(sent),)])
    fails_and_alerts(server, send, f"{unique}-later")
    assert (
        server.rows(
            "SELECT reason FROM dead_letters WHERE match(reason, '^(runmeter failed|ClickHouse refused)') "
            "AND reason NOT LIKE '%went wrong%'"
        )
        == []
    )


def test_a_batch_that_clickhouse_refuses_is_narrowed_down_to_the_event(warehouse):
    lines = [Event(n, NOW, "log", level="info", message="bad" if n == 37 else "fine") for n in range(100)]
    with warehouse.client() as client:
        client.command("ALTER TABLE events ADD CONSTRAINT picky CHECK ifNull(message, '') != 'bad'")
        try:
            [refusal] = put(warehouse, Message(RunHeader("a"), lines, 1))
        finally:
            client.command("ALTER TABLE events DROP CONSTRAINT picky")
    assert (refusal.origin, "VIOLATED_CONSTRAINT" in refusal.reason) == ("item 0, seq 37", True)
    assert rows(warehouse, "SELECT events_received FROM runs") == [(99,)]
    assert put(warehouse, rows(warehouse, "SELECT payload FROM dead_letters")[0][0].encode()) == []
    assert rows(warehouse, "SELECT events_received FROM runs") == [(100,)]


@pytest.mark.parametrize(
    "error", ["TABLE_IS_READ_ONLY", "MEMORY_LIMIT_EXCEEDED", "ACCESS_DENIED", "UNKNOWN_TABLE", "NEVER_SEEN"]
)
def test_an_outage_makes_no_dead_letter_whatever_it_is_called(remote, clickhouse_front, error):
    clickhouse_front.fault(refuse="INSERT INTO .?run_folds", error=error)
    try:
        with pytest.raises(WarehouseError, match=error):
            put(remote, *(line("a", seq, "fine") for seq in range(4)))
    finally:
        clickhouse_front.fault()
    assert rows(remote, "SELECT count() FROM dead_letters") == [(0,)]


@pytest.fixture(scope="module")
def remote(clickhouse_front):
    with closing(Warehouse(Settings({"CLICKHOUSE": f"{clickhouse_front.url}/containment"}))) as warehouse:
        migrate(warehouse)
        yield warehouse


def test_a_start_that_clickhouse_refuses_stops_with_the_cause(launch, clickhouse_front, unique):
    clickhouse_front.fault(refuse="VIEW run_links", error="UNSUPPORTED_METHOD")
    try:
        server = launch("up", wait=False, CLICKHOUSE=f"{clickhouse_front.url}/{unique}")
        assert server.process.wait(90) == 1
    finally:
        clickhouse_front.fault()
    assert "ClickHouse refused to be set up" in server.output
    assert "UNSUPPORTED_METHOD" in server.output


def test_no_sender_can_pass_its_input_off_as_an_alert_that_was_set_aside(warehouse):
    put(warehouse, b'{"destination": "notify.oncall"}', source="outbox")
    assert rows(warehouse, "SELECT source FROM dead_letters") == [("events",)]
