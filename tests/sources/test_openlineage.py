import json
import uuid

import pytest
from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import error_message_run, output_statistics_output_dataset, parent_run

from tests.sources.support import json_lines, lineage, run_import
from tests.support.store import put


def output(rows, name="/lake/orders", namespace="s3://data"):
    return {"namespace": namespace, "name": name, "outputFacets": {"outputStatistics": {"rowCount": rows}}}


def of_type(**job_type):
    return {"namespace": "warehouse", "name": "daily", "facets": {"jobType": job_type}}


def test_counts_are_revised_and_never_summed_over_events(store):
    read = {
        "name": "raw",
        "inputFacets": {"inputStatistics": {"rowCount": 3}, "dataQualityMetrics": {"rowCount": 9}},
    }
    events = [
        lineage(
            "COMPLETE", 9, outputs=[output(40), {"name": "only early", "outputFacets": None}], inputs=None
        ),
        lineage("RUNNING", 5, outputs=[output(100), output(2, "only early")], inputs=[read]),
        lineage("START", 1),
        lineage("START", 2),
    ]
    store.load(json.dumps(events + events))
    assert store.rows("SELECT run_id, project, job, status, duration_ms FROM runs") == [
        ("run-1", "warehouse", "daily", "success", 8000)
    ]
    assert store.rows("SELECT step, label, count FROM meters ORDER BY 1") == [
        ("/lake/orders", "written", 40),
        ("only early", "written", 2),
        ("raw", "read", 3),
    ]


def test_windows_of_a_stream_add_up(store):
    job = of_type(emissionPattern={"eventContentMode": "COMPLETE_SNAPSHOT"})
    store.load(
        json_lines(
            *(
                lineage("RUNNING", second, job=None, outputs=[output(5)]) | {"job": job}
                for second in (1, 2, 2)
            )
        )
    )
    assert store.rows("SELECT count FROM meters") == [(10,)]


SPARK = {"job": of_type(integration="SPARK")}


@pytest.mark.parametrize(
    ("events", "ending"),
    [
        ([lineage("COMPLETE", 5)], ("success", None)),
        ([lineage("START"), lineage("ABORT", 5), lineage("RUNNING", 6), lineage(None, 7)], ("stopped", 5000)),
        ([lineage("START"), lineage("FAIL", 5), lineage("COMPLETE", 5)], ("failure", 5000)),
        (
            [lineage("START"), lineage("FAIL", 5), lineage("START", 6), lineage("COMPLETE", 9)],
            ("success", 9000),
        ),
        ([lineage("START"), lineage("FAIL", 5) | SPARK, lineage("COMPLETE", 6) | SPARK], ("failure", 5000)),
        ([lineage("COMPLETE", 1), lineage("START", 5)], ("success", None)),
        (
            [
                lineage("START", eventTime="2026-03-14T04:00:00.5+02:00[Europe/Athens]"),
                lineage("COMPLETE", eventTime="2026-03-14T02:00:02"),
            ],
            ("success", 1500),
        ),
    ],
)
def test_how_runs_end(store, events, ending):
    store.load(json_lines(*reversed(events)))
    assert store.rows("SELECT status, duration_ms FROM runs") == [ending]


def test_the_root_is_found_through_parents_named_on_any_event(store):
    store.load(
        json_lines(
            lineage("START", run="c", facets={"parent": {"run": {"runId": "b"}}}),
            lineage("COMPLETE", 1, run="c"),
            lineage("START", run="b", facets={"parentRun": {"run": {"runId": "a"}}}),
        )
    )
    assert store.rows("SELECT run_id, parent_id, root_id FROM runs ORDER BY 1") == [
        ("b", "a", "a"),
        ("c", "b", "a"),
    ]


def test_the_schedules_slot_and_an_ancestors_facets_say_nothing_of_this_run(store):
    forwarded = {"runId": "b", "facets": {"errorMessage": {"message": "the parent's"}}}
    facets = {
        "nominalTime": {"nominalStartTime": "2026-03-13T00:00:00Z", "nominalEndTime": None},
        "parent": {"run": forwarded, "root": {"run": {"runId": "a"}}},
    }
    store.load(json_lines(lineage("START", facets=facets), lineage("COMPLETE", 2)))
    assert store.rows("SELECT parent_id, root_id, duration_ms, errors FROM runs") == [("b", "a", 2000, 0)]


def test_job_and_dataset_events_make_no_run_and_bad_events_are_named(store):
    when = {"eventTime": "2026-03-14T02:00:00Z"}
    text = json_lines(
        when | {"eventType": "COMPLETE", "job": {"name": "j"}}, when | {"dataset": {"name": "d"}}
    )
    assert store.load(text + json_lines(lineage("START", run=""), lineage("DONE")), refused=2) == [
        ("line 3", "run.runId is missing"),
        ("line 4", "eventType must be one of OTHER, START, RUNNING, COMPLETE, ABORT, FAIL, not 'DONE'"),
    ]
    assert store.rows("SELECT count() FROM runs") == [(0,)]


def test_a_batch_answers_as_the_specification_asks(server, unique):
    events = [lineage("START", run=unique), {"eventTime": "never", "job": {}}]
    status, answer = server.request("/api/v1/lineage/batch", events)
    assert (status, answer["status"], answer["failed_events"][0]["index"]) == (200, "partial_success", 1)
    assert server.rows(f"SELECT job FROM runs WHERE run_id = '{unique}'") == [("daily",)]


@pytest.mark.parametrize("route", ["http", "kafka", "file"])
def test_the_real_client(request, route, unique, tmp_path):
    server = request.getfixturevalue("kafka_server" if route == "kafka" else "server")
    if route == "kafka":
        config = {"bootstrap.servers": request.getfixturevalue("kafka")}
        transport = {"topic": "runmeter.raw.openlineage", "config": config, "flush": True}
    elif route == "http":
        auth = {"type": "api_key", "apiKey": server.token("send")}
        transport = {"url": server.url, "auth": auth, "compression": "gzip", "timeout": 60}
    else:
        transport = {"log_file_path": str(tmp_path / "events"), "append": True}
    client = OpenLineageClient(config={"transport": {"type": route, **transport}})
    ids = {job: str(uuid.uuid4()) for job in ("dag", "failed", "aborted")}
    parent = parent_run.ParentRunFacet(parent_run.Run(ids["dag"]), parent_run.Job(unique, "dag"))
    error = error_message_run.ErrorMessageRunFacet("no disk; password=hunter2", "python", "Traceback")
    written = {
        "outputStatistics": output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet(rowCount=7)
    }

    def emit(state, job, second, outputs=(), **facets):
        run, time = Run(ids[job], facets), f"2026-03-14T02:00:0{second}+00:00"
        client.emit(
            RunEvent(eventType=state, eventTime=time, run=run, job=Job(unique, job), outputs=list(outputs))
        )

    emit(RunState.START, "dag", 0)
    for job in ("failed", "aborted"):
        emit(RunState.START, job, 1, parent=parent)
    emit(RunState.FAIL, "failed", 3, errorMessage=error)
    emit(RunState.ABORT, "aborted", 4)
    emit(RunState.COMPLETE, "dag", 5, [OutputDataset("db", "orders", outputFacets=written)])
    if route == "file":
        run_import(server, tmp_path)
    server.expect(
        f"SELECT job, status, duration_ms, parent_id, message FROM runs "
        f"WHERE project = '{unique}' ORDER BY 1",
        [
            ("aborted", "stopped", 3000, ids["dag"], None),
            ("dag", "success", 5000, None, None),
            ("failed", "failure", 2000, ids["dag"], "no disk; password=***"),
        ],
    )
    server.expect(
        f"SELECT step, label, count FROM meters WHERE run_id = '{ids['dag']}'", [("orders", "written", 7)]
    )


def test_only_imported_runs_are_marked_as_such(store):
    store.load(json_lines(lineage("FAIL", run="from a file")))
    put(store.warehouse, json.dumps(lineage("FAIL", run="live")).encode(), source="openlineage")
    assert store.rows("SELECT run_id FROM runs WHERE JSONExtractBool(details, 'imported')") == [
        ("from a file",)
    ]
