"""A real job, by each route and in each format, comes out as the right SQL."""

import gzip
import json
import re
from pathlib import Path

import pytest

JOB = """
    import runmeter

    with runmeter.run("parent") as run:
        for day in range(5):
            with run.step("day") as step:
                for row in step.meter("read").track(range(100)):
                    if row % 4:
                        step.meter("valid", reference="read", bands={"low": (0, 80), "ok": (80, 100)}).add()
                with step.step("write") as inner:
                    inner.log.warning("day %d was late", day)
        try:
            with runmeter.run("child"), runmeter.run("grandchild") as grandchild:
                grandchild.meter("written").add(7)
                raise ValueError("no such column")
        except ValueError:
            run.summary(invoice_updates=[{"id": 123, "total": 9.5}, {"id": 124, "total": 1}])
"""


@pytest.mark.parametrize("format", ["json", "avro"])
def test_loops_nested_steps_and_grandchildren_have_their_known_totals(route, format, unique):
    server = route.server
    server.python(JOB, PROJECT=unique, FORMAT=format, **route.settings)
    mine = f"JOIN runs USING run_id WHERE project = '{unique}'"

    server.expect(
        f"SELECT count() FROM runs WHERE project = '{unique}' AND events_received = events_expected", [(3,)]
    )
    child, grandchild, parent = server.sql(f"SELECT * FROM runs WHERE project = '{unique}' ORDER BY job")
    assert [(run["status"], run["parent_id"], run["root_id"]) for run in (parent, child, grandchild)] == [
        ("success", None, parent["run_id"]),
        ("failure", parent["run_id"], parent["run_id"]),
        ("failure", child["run_id"], parent["run_id"]),
    ]
    assert (parent["warnings"], grandchild["errors"]) == (5, 1)
    assert "no such column" in grandchild["message"]
    assert parent["duration_ms"] >= child["duration_ms"] >= grandchild["duration_ms"] >= 0
    assert server.rows(f"SELECT step, steps.status, executions FROM steps {mine} ORDER BY step") == [
        ("day", "success", 5),
        ("day/write", "success", 5),
    ]
    assert server.rows(
        f"SELECT step, label, count, reference, ratio, band FROM meters {mine} ORDER BY label"
    ) == [
        ("day", "read", 500, None, None, None),
        ("day", "valid", 375, 500, 0.75, "low"),
        (None, "written", 7, None, None, None),
    ]
    assert server.rows(f"SELECT step, logs.message FROM logs {mine} AND level = 'warning' ORDER BY ts") == [
        ("day/write", f"day {day} was late") for day in range(5)
    ]
    changed = server.rows(f"SELECT object, record FROM changes {mine} ORDER BY record")
    assert changed == [
        ("invoice_updates", '{"id":123,"total":9.5}'),
        ("invoice_updates", '{"id":124,"total":1}'),
    ]


def test_flat_events_in_one_request_keep_their_order(route, unique):
    events = [
        {"kind": "run_start", "job": "backup", "ts": "2027-01-04T03:00:00+01:00"},
        *({"kind": "meter", "label": "files", "count": count} for count in (500, "420", 412.0)),
        *({"kind": "log", "message": text} for text in "cab"),
        {"kind": "summary", "label": "files", "data": [{"id": 1}, {"id": 1}]},
        {"kind": "run_end", "status": "success", "ts": "2027-01-04T02:00:01.5Z"},
    ]
    lines = "\r\n\r\n".join(json.dumps({"run_id": unique, **event}) for event in events)
    assert route.server.request("/api/v1/events", gzip.compress(lines.encode())) == (
        200,
        {"accepted": 10, "refused": []},
    )

    mine = f"WHERE run_id = '{unique}'"
    route.server.expect(
        f"SELECT job, source, status, duration_ms FROM runs {mine}", [("backup", "custom", "success", 1500)]
    )
    assert route.server.rows(f"SELECT count FROM meters {mine}") == [(412,)]
    assert route.server.rows(f"SELECT message FROM logs {mine} ORDER BY ts, position") == [
        ("c",),
        ("a",),
        ("b",),
    ]
    assert route.server.rows(f"SELECT count() FROM changes {mine}") == [(2,)]


@pytest.mark.parametrize(
    ("fields", "headers", "lines"),
    [({}, {}, 2), ({"event_id": "e1"}, {}, 1), ({}, {"Idempotency-Key": "k1"}, 1)],
)
def test_a_repeated_flat_event_counts_once_if_it_can_be_recognised(server, unique, fields, headers, lines):
    for _ in range(2):
        server.request(
            "/api/v1/events", {"run_id": unique, "kind": "log", "message": "a", **fields}, headers=headers
        )
    assert server.rows(f"SELECT count() FROM logs WHERE run_id = '{unique}'") == [(lines,)]


def test_only_an_array_of_objects_is_a_table_of_records(server, unique):
    for data in ([1, 2], [{}, {}], {"id": 1}, []):
        server.request("/api/v1/events", {"run_id": unique, "kind": "summary", "label": "a", "data": data})
    records = server.rows(f"SELECT record FROM changes WHERE run_id = '{unique}' ORDER BY ts")
    assert [json.loads(record) for (record,) in records] == [[1, 2], [{}, {}], {"id": 1}]


def test_the_examples_of_the_event_reference_are_accepted(server):
    page = (Path(__file__).parents[2] / "docs" / "events.md").read_text()
    for example in re.findall(r"```json\n(.*?)```", page, re.DOTALL):
        assert server.request("/api/v1/events", example.encode())[0] == 200
    assert server.rows(
        "SELECT duration_ms, events_received, events_expected FROM runs WHERE run_id = '9f2c'"
    ) == [(3000, 3, 3)]
    assert server.rows("SELECT count FROM meters WHERE run_id = 'backup-2027-01-04'") == [(412,)]
