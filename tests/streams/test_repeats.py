"""Sending something again changes nothing, and sending something else under its id hides nothing."""

import json
import time
from datetime import UTC, datetime

import msgspec
import pytest
from confluent_kafka import Producer

from runmeter_schemas.events import DeadLetter, Event, Message, RunHeader
from runmeter_schemas.identity import content_number
from runmeter_server.admin import dead_letters
from runmeter_streams.decode.raw_batch import REFUSED
from runmeter_streams.write.rebuild import rebuild
from runmeter_warehouse import records
from tests.support.samples import NOW
from tests.support.store import put, rows

SECOND = 10**6


def flat(**fields):
    return json.dumps({"run_id": "a", **fields}).encode()


@pytest.mark.parametrize("own_time", [{}, {"ts": "2027-01-04T02:00:00Z"}])
def test_a_repeated_flat_event_keeps_its_first_time_and_place(warehouse, own_time):
    events = [
        flat(event_id="start", kind="run_start"),
        flat(event_id="z", kind="meter", label="rows", count=10, **own_time),
        flat(event_id="y", kind="meter", label="rows", count=20, **own_time),
        flat(event_id="end", kind="run_end", status="success"),
    ]
    put(warehouse, events[0], at=NOW)
    put(warehouse, *events[1:], at=NOW + 3 * SECOND)
    result = "SELECT duration_ms, events_received, count FROM runs JOIN meters USING run_id"
    for later, event in enumerate(reversed(events), 60):
        put(warehouse, b"{", b"{", event, at=NOW + later * SECOND)
        assert rows(warehouse, result) == [(3000, 4, 20)]
    rebuild(warehouse, ["a"])
    assert rows(warehouse, result) == [(3000, 4, 20)]


def test_a_body_whose_events_have_their_own_times_can_be_sent_again(route, unique):
    timed = {"run_id": unique, "ts": "2027-01-04T02:00:00Z"}
    line, record = (
        {"kind": "log", "message": "retrying"},
        {"kind": "summary", "label": "a", "data": {"id": 1}},
    )
    counts = [{"kind": "meter", "label": "rows", "count": count} for count in (20, 10)]
    body = [timed | event for event in (line, line, record, *counts)]
    for again in (body, body, body[::-1], body[3], timed | {"kind": "run_end", "status": "success"}):
        assert route.server.request("/api/v1/events", again)[0] == 200
    mine = f"WHERE run_id = '{unique}'"
    route.server.expect(f"SELECT status, events_received FROM runs {mine}", [("success", 6)])
    assert route.server.rows(
        f"SELECT count, (SELECT count() FROM logs {mine}), (SELECT count() FROM changes {mine}) "
        f"FROM meters {mine}"
    ) == [(10, 2, 1)]


def test_on_kafka_such_an_event_is_known_by_its_offset_only_from_before_an_upgrade(
    launch, kafka, remote_store, unique
):
    line = flat(run_id=unique, kind="log", message="once", ts="2027-01-04T02:00:00Z")
    producer, old = Producer({"bootstrap.servers": kafka}), []
    producer.produce("runmeter.events", line, unique, on_delivery=lambda _, message: old.append(message))
    producer.flush(60)
    at = 1000 * old[0].timestamp()[1]
    place = f"runmeter.events, partition {old[0].partition()}, offset {old[0].offset()}, {at}"
    remote_store.select(f"INSERT INTO offset_identities SELECT fromUnixTimestamp64Micro({at})")
    time.sleep(0.01)
    for payload in (line, line, flat(run_id=unique, kind="run_end", status="success")):
        producer.produce("runmeter.events", payload, unique)
    producer.flush(60)

    server = launch("up", KAFKA=kafka, CLICKHOUSE=remote_store.url)

    server.expect(f"SELECT status, events_received FROM runs WHERE run_id = '{unique}'", [("success", 3)])
    assert (content_number(place, "0"),) in server.rows(f"SELECT seq FROM events WHERE run_id = '{unique}'")


@pytest.mark.parametrize(
    "events",
    [
        [Message(RunHeader("a", heartbeat_s=1), [Event(seq, NOW, "heartbeat")], 7) for seq in range(3)],
        [flat(kind="heartbeat", heartbeat_s=1, event_id=str(number)) for number in range(3)],
    ],
)
def test_a_lost_run_is_heard_from_only_by_a_new_event(warehouse, events):
    statuses = "SELECT status FROM runs UNION ALL SELECT status FROM run_outlines"
    put(warehouse, *events[:2], at=NOW)
    records.write(warehouse, "progress", [{"through": NOW // SECOND + 40}])
    for repeat in events[:2]:
        put(warehouse, repeat, at=NOW + 39 * SECOND)
        assert rows(warehouse, statuses) == [("lost",)] * 2
    put(warehouse, events[2], at=NOW + 39 * SECOND)
    assert rows(warehouse, statuses) == [("running",)] * 2


@pytest.mark.parametrize("together", [True, False])
def test_jobs_that_share_an_id_have_a_run_each(warehouse, together):
    ends = [
        flat(event_id="1", kind="run_end", job="backup", status="failure"),
        flat(event_id="1", kind="run_end", job="report", context="prod", status="success"),
        flat(event_id="1", kind="run_end", job="report", context="test", status="stopped"),
        flat(event_id="2", kind="heartbeat", job="backup", project="ops"),
        Message(RunHeader("a", "numbered"), [Event(0, NOW, "run_start")], 7),
    ]
    for batch in [ends, ends[::-1]] if together else [[one] for one in ends + ends[::-1]]:
        assert put(warehouse, *batch) == []
    columns = "run_id, source_id, job, project, context, status, events_received"
    assert rows(warehouse, f"SELECT {columns} FROM runs ORDER BY run_id") == [
        ("a", None, "backup", "ops", None, "failure", 2),
        ("a~numbered", "a", "numbered", None, None, "running", 1),
        ("a~report", "a", "report", None, "prod", "success", 1),
        ("a~report~test", "a", "report", None, "test", "stopped", 1),
    ]


def test_a_dead_letter_for_another_time_zone_stays_until_it_is_stored_in_the_right_one(server, unique):
    def post(row, zone):
        text = f"2026-03-14 {row[0]};{unique};{unique};{unique};1;P;{unique};_r;0.1;Prod;;{row[1]}\n"
        return server.request(f"/api/v1/raw/talend?timezone={zone}", text.encode())[0]

    assert post(("02:00:00", "begin;;"), "Europe/Paris") == 200
    assert post(("02:00:05", "end;failure;5000"), "UTC") == 422
    letters = f"SELECT id FROM dead_letters WHERE payload LIKE '%{unique}%'"
    [(letter,)] = server.rows(letters)

    assert server.cli("dead-letters", "retry", letter, check=False).returncode == 1
    assert server.rows(letters) == [(letter,)]
    server.cli("dead-letters", "retry", letter, "--timezone", "Europe/Paris")

    assert server.rows(letters) == []
    assert server.rows(f"SELECT status, toString(toDateTime(ended_at)) FROM runs WHERE job = '{unique}'") == [
        ("failure", "2026-03-14 01:00:05")
    ]


def test_a_summary_with_no_time_can_be_sent_again(server, unique):
    summary = {"run_id": unique, "kind": "summary", "label": "invoices", "data": {"id": 1}}
    assert [server.request("/api/v1/events", summary)[0] for _ in range(2)] == [200, 200]
    assert server.rows(f"SELECT count() FROM changes WHERE run_id = '{unique}'") == [(1,)]


@pytest.mark.parametrize("origin", ["runmeter.events, partition 3, offset 41", "HTTP request 9f2c, item 41"])
def test_a_dead_letter_that_has_only_its_origin_is_retried_with_the_key_and_place_in_it(warehouse, origin):
    """As release 0.1.0 stored them."""
    payload = flat(kind="log", message="late").decode()
    at = datetime.fromtimestamp(NOW // SECOND, UTC)
    letter = {"id": 1, "origin": origin, "payload": payload, "source": "events", "received_at": at}
    records.write(warehouse, "refusals", [letter])
    assert dead_letters.retry(warehouse, None, None)["stored"] == 1
    seq = content_number(f"{origin}, {NOW // SECOND * SECOND}", "0")
    assert rows(warehouse, "SELECT seq, `order` % 64 FROM events") == [(seq, 41)]


@pytest.mark.parametrize("known", [{}, {"arrival_key": "", "position": 7}])
def test_a_dead_letter_keeps_its_arrival_or_else_gets_it_from_its_origin(warehouse, known):
    letter = DeadLetter("a topic, offset 41", "bad", b"{", **known)
    put(warehouse, msgspec.msgpack.encode(letter), at=NOW, source=REFUSED)
    expected = tuple(known.values()) or (f"a topic, offset 41, {NOW}", 41)
    assert rows(warehouse, "SELECT arrival_key, position FROM refusals") == [expected]
