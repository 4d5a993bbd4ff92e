import json

import pytest

from runmeter_schemas.events import Event, Message, RunHeader
from tests.sources.support import job_log, json_lines, lines, log, meter, stat, utc
from tests.sources.test_talend import BANDS
from tests.support.mariadb import AMC_TABLES
from tests.support.store import put

DEEP = {"pid": "C", "father": "B", "root": "A"}
WRITTEN = {
    "amcstats": [
        stat("begin", **DEEP),
        *[stat("begin", origin="tMap_1", **DEEP), stat("end", "failure", 7, "tMap_1", **DEEP)] * 2,
        stat("", "checkpoint", **DEEP),
        stat("end", "failure", 900, **DEEP),
    ],
    "amcmeter": [meter(3, 10, BANDS, **DEEP), meter(3, 10, BANDS, **DEEP), meter(0)],
    "amclogs": [log("a\nb", 5, "tDie", "tDie_1", 4, **DEEP), log("odd", 9), log("odd", 9)],
}


def as_written(store, view):
    found = store.rows(f"SELECT * REPLACE toString(moment) AS moment FROM {view}")
    return sorted((["" if cell is None else cell for cell in row] for row in found), key=str)


def test_talends_rows_come_out_as_they_went_in(store):
    store.load(*(lines(*table) for table in WRITTEN.values()))
    for view, table in WRITTEN.items():
        assert tuple(name for name, *_ in store.rows(f"DESCRIBE {view}")) == AMC_TABLES[view]
        assert as_written(store, view) == sorted(table, key=str)


def test_redcaps_rows_come_out_as_they_went_in(store):
    written = [
        {"id": n} | job_log("said", level, n / 3) for n, level in enumerate(("DEBUG", "ERROR", "SUCCESS"), 1)
    ]
    store.load(json_lines(*written))
    times = "toString(log_date) AS log_date, toString(script_run_time) AS script_run_time"
    assert [name for name, *_ in store.rows("DESCRIBE rcc_job_log")] == list(written[0])
    found = store.rows(f"SELECT * REPLACE ({times}) FROM rcc_job_log ORDER BY id")
    assert found == [pytest.approx(tuple(row.values())) for row in written]


def test_runs_of_other_sources_appear_too(store):
    ts = int(utc("2026-03-14 02:00").timestamp() * 1e6)
    events = [
        Event(0, ts, "run_start"),
        Event(1, ts, "log", "load", "warning", "late"),
        *(Event(n, ts, "meter", "load", label="rows", count=n, bands='{"few": [0, 5]}') for n in (2, 3)),
        Event(4, ts, "summary", label="invoices", data='{"id":123}'),
        Event(5, ts + 500_000, "run_end", status="success"),
    ]
    failed = Event(0, ts, "run_end", status="failure", message="boom", duration_us=0)
    put(store.warehouse, Message(RunHeader("child", "bill", parent_id="top"), events, 1))
    put(store.warehouse, Message(RunHeader("top", "nightly"), [failed], 1))
    query = "SELECT father_pid, root_pid, message_type, message, duration FROM amcstats"
    query += " WHERE pid = 'child' ORDER BY 3"
    assert store.rows(query) == [("top", "top", "begin", None, None), ("top", "top", "end", "success", 500)]
    assert store.rows("SELECT priority, origin, message FROM amclogs") == [(4, "load", "late")]
    assert store.rows("SELECT count, thresholds FROM amcmeter") == [(3, "few|0|5|128|128|128")]
    found = store.rows("SELECT level, job_duration, job_summary_data FROM rcc_job_log ORDER BY script_name")
    assert [(level, seconds, json.loads(summary)) for level, seconds, summary in found] == [
        ("SUCCESS", 0.5, {"invoices": [{"id": 123}]}),
        ("ERROR", 0, {"error_message": "boom", "stack_trace": []}),
    ]
