"""Erasure, retention and rebuilding, in the store. `put` with an old arrival time is a replayed topic."""

import json
from functools import partial

import pytest

from runmeter_schemas.codec import encode
from runmeter_schemas.events import Event, Message, RunHeader
from runmeter_server.admin import dead_letters
from runmeter_streams.write.erasure import apply_retention, apply_tombstones
from runmeter_streams.write.rebuild import rebuild
from runmeter_warehouse.maintenance import refold, retention
from runmeter_warehouse.maintenance.old_parts import drop_old_parts
from runmeter_warehouse.maintenance.tombstone_record import Record, tombstone_changes
from runmeter_warehouse.maintenance.tombstone_runs import tombstone_for_replacement, tombstone_runs
from runmeter_warehouse.tables import data_tables
from tests.support.samples import DAY, NOW, a_run, everything
from tests.support.store import put, rows
from tests.warehouse.searching import columns_with, files_with


def erase_runs(warehouse, *run_ids):
    tombstone_runs(warehouse, run_ids)
    apply_tombstones(warehouse)


def tables_naming(warehouse, run_id):
    tables = [name for name, columns in data_tables(warehouse).items() if "run_id" in columns]
    return {name for name in tables if (run_id,) in rows(warehouse, f"SELECT run_id FROM {name}")}


@pytest.mark.parametrize("run_id", ["gone", "1", 'it\'s \\ {x:String} %s "ü"\n', "nul\0byte"])
@pytest.mark.slow
def test_an_erased_run_leaves_every_table_and_a_replay_does_not_bring_it_back(warehouse, run_id):
    refused = [
        json.dumps({"run_id": run_id, "kind": "lgo"}).encode(),
        encode(Message(RunHeader(run_id), [Event(99, 0, "heartbeat")])),
        encode(a_run(run_id), "avro")[:-3],
    ]
    kept = [b'{"run_id": "kept", "kind": "lgo", "data": {"id": "1"}}', a_run("kept")]
    put(warehouse, *kept, at=NOW)
    expected = everything(partial(rows, warehouse))
    put(warehouse, *kept, a_run(run_id), *refused, at=NOW)
    assert rows(warehouse, "SELECT count() FROM dead_letters") == [(4,)]
    erase_runs(warehouse, run_id)
    for _ in range(2):
        assert tables_naming(warehouse, run_id) == {"tombstones"}
        assert everything(partial(rows, warehouse)) == expected
        put(warehouse, *kept, a_run(run_id), *refused, at=NOW)

    put(warehouse, a_run(run_id), *refused)  # as a spool repeats them
    assert everything(partial(rows, warehouse)) == expected
    put(warehouse, a_run(run_id, at=NOW + DAY))
    assert rows(warehouse, "SELECT events_received FROM runs") == [(9,), (9,)]


@pytest.mark.parametrize("table", ["events", "step_folds", "meter_folds", "run_folds"])
@pytest.mark.slow
def test_an_erasure_that_overtakes_a_batch_still_wins(warehouse, monkeypatch, table):
    insert = warehouse.insert

    def overtaken(name, new_rows):
        if name == table:
            monkeypatch.undo()
            erase_runs(warehouse, "gone")
        insert(name, new_rows)

    monkeypatch.setattr(warehouse, "insert", overtaken)
    put(warehouse, a_run("gone"), a_run("kept"), at=NOW)
    assert tables_naming(warehouse, "gone") == {"tombstones"}
    assert rows(warehouse, "SELECT run_id, count FROM meters") == [("kept", 40)]


def test_an_interrupted_erasure_is_finished_later_and_spares_what_was_sent_since(warehouse):
    put(warehouse, a_run("live"), at=NOW)
    tombstone_for_replacement(warehouse, ["live"])
    put(warehouse, Message(RunHeader("live", "invoices"), [Event(20, NOW, "meter", label="new", count=5)], 7))
    rows(warehouse, "OPTIMIZE TABLE run_folds FINAL")
    for _ in range(2):
        apply_retention(warehouse)
        assert rows(warehouse, "SELECT job, status, message, errors, events_received FROM runs") == [
            ("invoices", "running", None, 0, 1)
        ]
        assert rows(warehouse, "SELECT label, count FROM meters") == [("new", 5)]


def test_an_incident_that_quotes_an_erased_run_goes_whole(warehouse):
    put(warehouse, a_run("gone"), a_run("kept"))
    for incident, run_ids in ("both", ["kept"]), ("both", ["gone", "kept"]), ("other", ["kept"]):
        columns = "id, run_id, run_ids"
        rows(warehouse, f"INSERT INTO incident_records ({columns}) SELECT '{incident}', 'kept', {run_ids}")
    erase_runs(warehouse, "gone")
    assert rows(warehouse, "SELECT id FROM incident_records") == [("other",)]


@pytest.mark.slow
def test_erased_text_leaves_the_disk(warehouse):
    if not warehouse.embedded:
        pytest.skip("a server's disk cannot be seen from here")
    text = "Qx7Zk2Vw9Jp4"
    put(warehouse, a_run("gone", job=text), at=NOW)
    put(warehouse, a_run("kept"), at=NOW)
    assert files_with(warehouse.folder, text)
    erase_runs(warehouse, "gone")
    drop_old_parts(warehouse)
    assert files_with(warehouse.folder, text) == []
    assert rows(warehouse, "SELECT name FROM system.tables WHERE engine_full LIKE '%lifetime = 0%'") == []


def test_one_records_changes_are_erased_everywhere_and_nothing_else(warehouse):
    text = json.dumps({"id": "123", "notes": "x" * 50})
    pieces = [
        Event(n, NOW, "summary", label="invoices", data=text[n * 40 :][:40], part=1, count=2) for n in (0, 1)
    ]
    other = Event(2, NOW, "summary", label="customers", data='{"id":123}')
    flat = {"run_id": "c", "kind": "summary", "label": "invoices", "ts": "bad"}
    topic = [
        a_run("a"),
        Message(RunHeader("b"), [*pieces, other]),
        json.dumps({**flat, "data": {"id": 123}}).encode(),
        json.dumps({**flat, "data": {"id": 1234}}).encode(),
        Message(RunHeader("d"), [Event(0, 0, "summary", label="invoices", data='{"id":"123"}')]),
    ]
    put(warehouse, *topic, at=NOW)
    assert tombstone_changes(warehouse, Record({"id": "123", "name": ""}, "invoices")) == 0
    assert tombstone_changes(warehouse, Record({"id": "123"}, "invoices")) == 2
    apply_tombstones(warehouse)
    for _ in range(2):
        assert rows(
            warehouse, "SELECT DISTINCT label, data FROM events WHERE kind = 'summary' ORDER BY 1"
        ) == [
            ("customers", '{"id":123}'),
            ("invoices", '{"id": 1234}'),
        ]
        assert rows(warehouse, "SELECT payload LIKE '%1234%' FROM dead_letters") == [(1,)]
        assert rows(warehouse, "SELECT events_received FROM runs WHERE run_id = 'a'") == [(9,)]
        put(warehouse, *topic, at=NOW)


def test_a_copy_that_arrives_after_its_record_was_erased_is_blanked(warehouse):
    *begun, end = (run := a_run("a")).events
    put(warehouse, Message(run.run, begun, 7))
    tombstone_changes(warehouse, Record({"id": "123"}))
    apply_tombstones(warehouse)
    end.message = '{"invoices":[{"id":123,"name":"Zoë"}]}'
    put(warehouse, run)
    assert rows(warehouse, "SELECT status, message, events_received FROM runs") == [
        ("failure", "(erased)", 9)
    ]
    assert columns_with(partial(rows, warehouse), "Zo") == set()


@pytest.mark.slow
def test_the_retention_of_changes_reaches_their_copies(warehouse):
    def replay():
        for run_id, age in ("old", 32), ("new", 29):
            record = {"id": f"of-the-{run_id}"}
            (run := a_run(run_id)).events[4].data = json.dumps(record)
            run.events[-1].message = json.dumps({"invoices": [record]})
            refused = {"run_id": run_id, "kind": "summary", "data": record, "ts": "bad"}
            put(warehouse, run, json.dumps(refused).encode(), at=NOW - age * DAY)

    replay()
    retention.keep(warehouse, "changes", 30)
    apply_retention(warehouse)
    for _ in range(2):
        assert columns_with(partial(rows, warehouse), "of-the-old") == set()
        assert len(columns_with(partial(rows, warehouse), "of-the-new")) == 5
        replay()


def test_everything_is_kept_by_default(warehouse):
    put(warehouse, a_run("old", at=NOW - 4000 * DAY), b"bad", at=NOW - 4000 * DAY)
    before = everything(partial(rows, warehouse))
    apply_retention(warehouse)
    assert everything(partial(rows, warehouse)) == before


@pytest.mark.parametrize(
    ("kind", "query"),
    [
        ("runs", "SELECT count() FROM runs"),
        ("logs", "SELECT count() FROM logs"),
        ("changes", "SELECT uniqExact(run_id) FROM changes"),
        ("journals", "SELECT uniqExact(run_id) FROM events WHERE kind = 'journal'"),
        ("samples", "SELECT uniqExact(run_id) FROM events WHERE kind = 'meter'"),
        ("dead-letters", "SELECT count() FROM dead_letters"),
    ],
)
def test_retention_goes_by_arrival_and_survives_a_replay(warehouse, kind, query):
    def replay():
        put(warehouse, a_run("old"), b"old", at=NOW - 32 * DAY)
        put(warehouse, a_run("wrong clock", at=400 * DAY), b"new", at=NOW - 29 * DAY)

    replay()
    assert rows(warehouse, query) == [(2,)]
    retention.keep(warehouse, kind, 30)
    apply_retention(warehouse)
    assert rows(warehouse, query) == [(1,)]
    retention.keep(warehouse, kind, None)
    replay()
    assert rows(warehouse, query) == [(1,)]
    left = rows(warehouse, "SELECT run_id, errors, events_received, count FROM runs JOIN meters USING run_id")
    assert sorted(left) == [("old", 1, 9, 40), ("wrong clock", 1, 9, 40)][kind == "runs" :]


@pytest.mark.slow
def test_rebuilding_mends_aggregates_and_leaves_runs_that_lost_events(warehouse, monkeypatch):
    monkeypatch.setattr(refold, "EVENTS_AT_ONCE", 4)
    put(warehouse, a_run("a"), a_run("b"), at=NOW)
    put(warehouse, a_run("expired"), at=NOW - 40 * DAY)
    retention.keep(warehouse, "logs", 30)
    apply_retention(warehouse)
    expected = everything(partial(rows, warehouse))
    with warehouse.client() as client:
        for damage in (
            "meter_folds UPDATE latest = (99, 0, 7)",
            "step_folds DELETE",
            "run_folds UPDATE ending = (99, 0, 'success', 1, ''), code = 9",
            "run_folds UPDATE first_error = (0, 0, 'x'), parameters = '~'",
        ):
            client.command(f"ALTER TABLE {damage} WHERE run_id IN ('a', 'b')", settings={"mutations_sync": 2})
    assert everything(partial(rows, warehouse)) != expected

    assert refold.runs_by_wholeness(warehouse, None) == (["a", "b"], ["expired"])
    rebuild(warehouse, ["a", "b"])
    assert everything(partial(rows, warehouse)) == expected


def test_rebuilding_leaves_a_lost_run_lost(warehouse):
    beating = Message(RunHeader("a", heartbeat_s=1), [Event(0, NOW, "run_start")], 7)
    put(warehouse, beating, at=NOW - DAY)
    put(warehouse, beating, at=NOW)
    rows(warehouse, "INSERT INTO progress (through) SELECT now64(6) - INTERVAL 1 HOUR")
    query = (
        "SELECT status, silent_after FROM run_facts UNION ALL SELECT status, silent_after FROM run_outlines"
    )
    before = rows(warehouse, query)
    assert [status for status, _ in before] == ["lost", "lost"]
    rebuild(warehouse, ["a"])
    assert rows(warehouse, query) == before


def test_a_discarded_dead_letter_stays_gone(warehouse):
    put(warehouse, b"one", b"\xff two", at=NOW)
    [(first,)] = rows(warehouse, "SELECT id FROM dead_letters WHERE payload = 'one'")
    assert dead_letters.discard(warehouse, [first]) == 1
    put(warehouse, b"one", b"\xff two", at=NOW)
    assert dead_letters.retry(warehouse, None, None)["refused"] == 1
    assert rows(warehouse, "SELECT encoding FROM dead_letters") == [("base64",)]
