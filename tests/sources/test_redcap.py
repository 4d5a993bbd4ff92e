import json

import pytest

from runmeter_warehouse.tables import data_tables, mutate
from tests.sources.support import facts, job_log, json_lines, lines, utc


def changes(store):
    found = store.rows("SELECT object, record FROM changes ORDER BY object, record")
    return [(name, json.loads(record)) for name, record in found]


def test_a_row_is_a_run_in_utc_whatever_the_hosts_zone(store, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    store.load(json_lines(job_log("All done", duration=4.8131)), timezone=None)
    assert store.rows(
        "SELECT source, project, context, job, status, toUnixTimestamp(started_at), duration_ms, message "
        "FROM runs"
    ) == [
        (
            "redcap",
            "billing",
            "prod",
            "update_invoices",
            "success",
            utc("2026-03-14 02:00").timestamp(),
            4813,
            "All done",
        )
    ]
    assert changes(store) == []


def test_rows_of_one_run_do_not_add_up_and_the_last_says_how_it_ended(store):
    rows = job_log(duration=2.23), job_log("no table", "ERROR", 1.14), job_log("starting", "DEBUG", 0.1)
    store.load(json_lines(*rows, job_log(instance="test")))
    assert store.rows("SELECT context, status, duration_ms, errors FROM runs ORDER BY 1") == [
        ("prod", "success", 2230, 1),
        ("test", "success", 1500, 0),
    ]


def test_tables_of_different_lengths_unnest_and_counts_are_not_doubled(store):
    summary = {
        "changed": [{"id": 1, "Sepal.Length": 5.1}, {"id": 2}, {"id": 2}],
        "removed": [],
        "update_n": [1],
        "update_records": [{"id": 9}],
        "deletes": [7],
        "report": ["weekly.Rmd"],
        "account": [5],
        "nothing": {},
    }
    store.load(json_lines(job_log(summary)))
    assert changes(store) == [
        ("account", {"account": 5}),
        ("changed", {"id": 1, "Sepal.Length": 5.1}),
        *[("changed", {"id": 2})] * 2,
        ("report", {"report": "weekly.Rmd"}),
        ("update_records", {"id": 9}),
    ]
    meters = dict(store.rows("SELECT label, count FROM meters"))
    assert meters == {"changed": 3, "removed": 0, "update_records": 1, "deletes": 7}


@pytest.mark.parametrize(
    ("summary", "level", "message", "records"),
    [
        ([{"k": 1}], "SUCCESS", None, [("summary", {"k": 1})]),
        (["weekly.Rmd"], "SUCCESS", "weekly.Rmd", []),
        ('{"broken": [', "SUCCESS", '{"broken": [', []),
        ({"error_message": "no input", "stack_trace": []}, "ERROR", "no input", []),
        (
            {"error_message": '{"bad":[{"k":1}]}', "stack_trace": "f()"},
            "ERROR",
            "bad (1 record)",
            [("bad", {"k": 1})],
        ),
    ],
)
def test_shapes_of_summary(store, summary, level, message, records):
    store.load(json_lines(row := job_log(summary, level)))
    assert store.rows("SELECT message FROM runs") == [(message,)]
    assert changes(store) == records
    assert store.rows("SELECT job_summary_data FROM rcc_job_log") == [(row["job_summary_data"],)]


def summaries(store):
    return [
        json.loads(text)
        for (text,) in store.rows("SELECT job_summary_data FROM rcc_job_log ORDER BY job_duration")
    ]


def test_each_rows_summary_is_rebuilt_in_its_own_shape(store):
    first = {
        "z": [{"id": 2}, {"id": 1, "a/b": 'x\n"#1",'}],
        "empty": [],
        "nothing": {},
        "nested": {"rows": [{"k": 1}], "n": [1], "none": None},
        "update_n": 3,
        "names": ["a", "b"],
        "boxed": {"k": 1.5},
        '"#7"]': "é",
    }
    written = [first, {"z": [{"id": 3}]}, [1, 2], {}, []]
    store.load(json_lines(*(job_log(summary, duration=n) for n, summary in enumerate(written))))
    assert summaries(store) == written
    assert list(summaries(store)[0]) == list(first)


def test_a_record_is_stored_only_among_the_changes(store):
    summary = {"paid": [{"id": 1, "name": "Jane Roe"}, {"id": 2}], "sender": "Jane Roe"}
    failure = {"error_message": json.dumps(summary), "stack_trace": ["f()"]}
    store.load(json_lines(job_log(summary), job_log(failure, "ERROR", 2)))
    assert store.rows("SELECT DISTINCT message FROM logs") == [("paid (2 records), sender (1 record)",)]
    mutate(store.warehouse, "events", "DELETE", "kind = 'summary' AND data LIKE '%Jane%'")
    for table in data_tables(store.warehouse):
        assert "Jane" not in str(store.rows(f"SELECT toString(tuple(* EXCEPT '_set$')) FROM {table}"))
    succeeded, failed = summaries(store)
    assert succeeded == json.loads(failed["error_message"]) == {"paid": [{"id": 2}], "sender": None}
    assert failed["stack_trace"] == ["f()"]


def test_a_huge_summary_stays_whole_and_shows_no_secret(store):
    summary = {"users": [{"id": 1, "api_token": "s3cr3t-12345678"}, {"id": 2, "notes": "é" * 1_000_000}]}
    store.load(json_lines(job_log(summary)))
    summary["users"][0]["api_token"] = "***"
    assert [record for _, record in changes(store)] == summary["users"]
    assert json.loads(store.rows("SELECT job_summary_data FROM rcc_job_log")[0][0]) == summary
    assert store.rows("SELECT count() FROM events WHERE concat(message, data) LIKE '%12345678%'") == [(0,)]


OLD = {key: value for key, value in job_log([{"k": "it's"}]).items() if key not in ("project", "instance")}
DUCKDB = "job_duration job_summary_data level log_date project instance script_name script_run_time".split()  # noqa: SIM905
CELLS = [OLD.get(column, "") for column in DUCKDB]


@pytest.mark.parametrize(
    "text",
    [
        lines(
            DUCKDB,
            [f'"{str(cell).replace(chr(34), chr(34) * 2)}"' if cell else "NA" for cell in CELLS],
            separator=",",
        ),
        lines(DUCKDB, ["1,5", *CELLS[1:]]),
        lines(["", *DUCKDB, ""], ["", *["---"] * 8, ""], ["", *filter(None, CELLS), ""], separator="|"),
        f"INSERT INTO `rcc_job_log` (`{'`, `'.join(OLD)}`) VALUES\n"
        "('2026-03-14 02:00:02', 'update_invoices', '2026-03-14 02:00:00', "
        "'[{\\\"k\\\":\\\"it''s\\\"}]', 1.5, 'SUCCESS');",
    ],
    ids=["write.csv", "write.csv2", "copied table", "dump"],
)
def test_every_layout_gives_the_same_events(text):
    assert facts(text) == facts(json_lines(OLD))


def test_a_dump_with_microseconds_and_no_id_is_the_same_run_as_the_table(store):
    dumped = job_log(
        [{"k": 1}], script_run_time="2026-03-14 02:00:00.322926", log_date="2026-03-14 02:00:02.4"
    )
    store.load(json_lines(dumped), json_lines(job_log([{"k": 1}], id=21)))
    assert store.rows("SELECT (SELECT count() FROM runs), (SELECT count() FROM changes)") == [(1, 1)]


def test_a_file_whose_first_line_is_damaged_still_loads(store):
    assert store.load('ation": 1.5}\n' + json_lines(job_log()), refused=1)[0][0] == "line 1"
    assert store.rows("SELECT count() FROM runs") == [(1,)]


def test_bad_rows(store):
    text = json_lines(
        job_log(), job_log(level="INFO"), job_log(duration="NA"), {"script_name": "x", "level": "ERROR"}
    )
    assert store.load(text, refused=3) == [
        ("line 2", "level must be SUCCESS, DEBUG or ERROR, not 'INFO'"),
        ("line 3", "job_duration must be a number of seconds, not 'NA'"),
        ("line 4", "a row of REDCap Custodian needs log_date and script_run_time and job_duration"),
    ]
