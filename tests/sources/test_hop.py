import csv
import io
import json

import pytest

from tests.sources.support import Collected, facts, hop_text, json_lines, pipeline_row, transform, utc

TEXT = hop_text((0, "orders - Execution started for pipeline [orders]"), *[(1, "Write - to log.0 - row")] * 2)
START_MS = int(utc("2026-03-14 05:00:00.250").timestamp() * 1000)  # three hours from the text's clock


def workflow_row(action=None, second=9, status="Finished", errors=0, **fields):
    row = {key.replace("pipeline", "workflow"): value for key, value in pipeline_row(second=second).items()}
    row["workflowParentLogChannelId"] = row.pop("parentLogChannelId")
    row |= {"workflowName": "nightly", "workflowLogChannelId": "workflow-1"}
    row |= {"workflowStatusDescription": status, "workflowErrorCount": errors}
    if action:
        row |= {
            "actionName": action,
            "actionNr": 1,
            "actionResult": True,
            "actionLogChannelId": f"{action}-id",
        }
        row |= {"actionErrors": 0, "actionLogDate": "2026/03/14 02:00:05.000", "actionDuration": 2000}
    return row | fields


def test_snapshots_never_add_up_and_repeated_text_is_stored_once(store):
    evicted = TEXT.partition("\n")[2] + hop_text((8, "orders - done"))
    store.load(
        json_lines(
            *(
                pipeline_row(pipelineLogging=evicted, **transform(copy=copy, written=50))
                for copy in (0, 1, 1)
            ),
            pipeline_row("start", "Preparing executing", 0),
            pipeline_row(
                "interval", "Running", 2, pipelineLogging=TEXT, **transform(written=70, ended=False)
            ),
        )
    )
    assert store.rows("SELECT job, status, duration_ms FROM runs") == [("orders", "success", 8500)]
    assert store.rows("SELECT step, count FROM meters WHERE label = 'written'") == [("Insert / update", 100)]
    assert store.rows("SELECT count() FROM meters") == [(6,)]
    assert store.rows("SELECT step, message FROM logs ORDER BY ts, position") == [
        (None, "Execution started for pipeline [orders]"),
        *[("Write - to log", "row")] * 2,
        (None, "done"),
    ]


def test_a_workflow_keeps_the_lines_of_a_child_that_is_not_logged_once(store):
    text = hop_text((0, "nightly - Starting action [call]")) + TEXT
    store.load(
        json_lines(*(workflow_row("call", n, workflowLogging=text, actionLoggingText=TEXT) for n in (6, 9)))
    )
    assert store.rows("SELECT count(), countIf(message = 'row') FROM logs") == [(4, 2)]


def test_a_last_line_of_an_executions_text_waits_for_its_end_only_while_it_runs(store):
    text = hop_text(*[(0, "x.0 - a row")] * 99, (4, "x.0 - the last")).rstrip()
    write_execution(store.folder / "all", "Pipeline", "ended", None, {}, text)
    running = {"executionEndDate": None, "statusDescription": "Running"}
    write_execution(store.folder / "all", "Pipeline", "running", None, running, text)
    store.load(store.folder / "all")
    query = "SELECT job, count() FROM logs JOIN runs USING run_id GROUP BY job ORDER BY job"
    assert store.rows(query) == [("ended", 100), ("running", 99)]


STOP = pipeline_row("stop", "Halting", 8)


@pytest.mark.parametrize(
    ("rows", "status"),
    [
        ([STOP, pipeline_row()], "stopped"),
        ([pipeline_row(**transform(status="Stopped")), pipeline_row(**transform("other"))], "stopped"),
        ([STOP, pipeline_row(status="Finished (with errors)", pipelineErrorCount=1)], "failure"),
        ([pipeline_row(status="Waiting", pipelineEnd=None, pipelineErrorCount=1)], "failure"),
        ([pipeline_row(), pipeline_row("interval", "Running", 10)], "success"),
        ([pipeline_row(**transform(status="Terminée"))], "success"),
        ([workflow_row(status="Stopped (with errors)", errors=1)], "failure"),
        ([workflow_row(status="Stopped", errors=None)], "stopped"),
        ([workflow_row("handled", actionResult=False, actionErrors=1)], "success"),
        ([pipeline_row("start", "Preparing executing")], "open"),
    ],
)
def test_how_runs_end(store, rows, status):
    store.load(*map(json_lines, rows))
    assert store.rows("SELECT ended_at IS NULL ? 'open' : status FROM runs") == [(status,)]


def test_the_transform_that_failed_is_told_from_those_it_stopped(store):
    text = hop_text(
        (3, "load.0 - ERROR: no such table"), (3, "load.0 - orders"), (3, "load.0 - \tat Db.java")
    )
    failed = {"status": "Finished (with errors)", "pipelineErrorCount": 1, "pipelineLogging": text}
    steps = transform("load", status="Stopped", errors=1), transform("read", status="Stopped")
    store.load(json_lines(*(pipeline_row(**failed, **step) for step in steps)))
    assert store.rows("SELECT step, status FROM steps ORDER BY 1") == [
        ("load", "failure"),
        ("read", "stopped"),
    ]
    assert store.rows("SELECT message, errors FROM runs") == [("no such table\norders", 1)]


def test_children_link_through_the_calling_action_or_transform_whenever_it_arrives(store):
    grandchild = {"pipelineName": "each", "pipelineLogChannelId": "p2", "parentLogChannelId": "executor-0"}
    store.load(json_lines(pipeline_row(**grandchild)))
    store.load(json_lines(pipeline_row(parentLogChannelId="call-id", **transform("executor"))))
    again = workflow_row("call", actionLogDate="2026/03/14 02:00:07.000")
    store.load(json_lines(workflow_row("call", second=6), workflow_row("call"), again))
    assert store.rows(
        "SELECT r.job, p.job, r.parent_step, t.job FROM runs r JOIN runs p ON p.run_id = r.parent_id "
        "JOIN runs t ON t.run_id = r.root_id ORDER BY 1"
    ) == [("each", "orders", "executor", "nightly"), ("orders", "nightly", "call", "nightly")]
    query = "SELECT executions, duration_ms, toSecond(started_at) FROM steps WHERE step = 'call'"
    assert store.rows(query) == [(2, 4000, 3)]


def test_the_hour_that_repeats_in_autumn(store):
    times = {"pipelineStart": "2025/10/26 02:50:00.000", "pipelineEnd": "2025/10/26 02:10:00.000"}
    store.load(json_lines(pipeline_row(**times, loggingDate=times["pipelineEnd"])), timezone="Europe/Paris")
    assert store.rows("SELECT duration_ms FROM runs") == [(20 * 60_000,)]


ROWS = [pipeline_row(pipelineLogging=TEXT, **transform(copy=copy, written=5)) for copy in (0, 1)]


def text_file_output(rows):
    """Hop quotes a text only if it holds a separator or a quote, and not for a line break."""
    table = [rows[0], *(row.values() for row in rows)]
    return "".join(";".join("" if cell is None else str(cell) for cell in row) + "\n" for row in table)


def as_csv(rows):
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
        [rows[0], *(row.values() for row in rows)]
    )
    return text.getvalue()


@pytest.mark.parametrize(
    "shape",
    [
        lambda rows: json.dumps({"data": rows}).replace("/", "\\/"),
        lambda rows: json.dumps({"data": []}) + "".join(json.dumps({"": [row]}) for row in rows),
        lambda rows: json.dumps(rows, indent=2, sort_keys=True),
        lambda rows: json.dumps([{"outputValue": rows}]),
        lambda rows: json_lines(*({k: v for k, v in row.items() if v is not None} for row in rows)),
        lambda rows: json_lines(*(row | {"transformDataVolume": None} for row in rows)),
        text_file_output,
        as_csv,
    ],
)
def test_every_shape_gives_the_same_events(shape):
    assert facts(shape(ROWS)) == facts(json_lines(*ROWS))


def write_execution(root, kind, name, parent=None, state=None, text=None, **fields):
    folder = root / f"{name}-id"
    folder.mkdir(parents=True)
    shared = {"name": name, "id": f"{name}-id", "parentId": parent and f"{parent}-id", "executionType": kind}
    (folder / "execution.json").write_text(json.dumps(shared | {"executionStartDate": START_MS} | fields))
    if state is not None:
        ended = {"statusDescription": "Finished", "executionEndDate": START_MS + 4000, "failed": False}
        state = shared | ended | {"updateTime": START_MS + 4100, "loggingText": text and text[:2000]} | state
        (folder / "state.json").write_text(json.dumps(state))
    if text and len(text) > 2000:
        (folder / f"{kind.lower()}-log.txt").write_text(text)
    return folder


def test_an_execution_folder(store):
    root = store.folder / "executions"
    opening = hop_text((0, "nightly - Start of workflow execution"), (0, "nightly - Starting action [call]"))
    rest = hop_text(*[(1, "load.0 - a row")] * 70, (3, "nightly - Finished action [call] (result=[true])"))
    secret = {"metadataJson": '{"hostname": "private-db"}', "executorXml": "<server>private-db</server>"}
    environment = {"environmentDetails": {"HostName": "etl1", "JavaUser": "hop"}}
    write_execution(root, "Workflow", "nightly", None, {}, opening * 2 + rest, **secret, **environment)
    write_execution(root, "Action", "call", "nightly")
    metrics = [{"componentName": "load", "componentCopy": "0", "metrics": {"Written": 4, "Errors": 1}}]
    failed = {"failed": True, "statusDescription": "Finished (with errors)", "metrics": metrics}
    folder = write_execution(root, "Pipeline", "orders", "call", failed)
    (folder / "all-transforms-data.json").write_text('{"executionType": "Transform", "rows": ["private-db"]}')
    write_execution(root, "Transform", "load", "orders", {"failed": True, "statusDescription": "Stopped"})
    store.load(root, timezone="Asia/Tokyo")

    assert store.rows("SELECT job, status, duration_ms, parent_step, host, user FROM runs ORDER BY 1") == [
        ("nightly", "success", 4000, None, "etl1", "hop"),
        ("orders", "failure", 4000, "call", None, None),
    ]
    assert store.rows("SELECT step, status, executions, duration_ms FROM steps ORDER BY 1") == [
        ("call", "success", 1, 3000),
        ("load", "failure", 1, 4000),
    ]
    assert store.rows("SELECT label, count FROM meters") == [("written", 4)]
    assert store.rows("SELECT count(), min(toHour(ts)) FROM logs") == [(73, 5)]
    assert "private-db" not in repr(Collected(root).messages)


def test_a_text_that_was_cut_loses_only_its_broken_line(store):
    folder = write_execution(
        store.folder, "Pipeline", "orders", None, {}, hop_text(*[(0, "x.0 - a row")] * 99)
    )
    (folder / "pipeline-log.txt").unlink()
    store.load(folder)
    assert store.rows("SELECT DISTINCT message FROM logs") == [("a row",)]


def test_a_damaged_execution_file_keeps_no_connection_in_its_dead_letter(tmp_path):
    folder = write_execution(tmp_path, "Pipeline", "orders", metadataJson='{"hostname": "private-db"}')
    (path := folder / "execution.json").write_text(path.read_text()[:-2])
    (refusal,) = Collected(folder).refusals
    assert b"orders" in refusal.payload
    assert b"private-db" not in refusal.payload


def child(second, *middle):
    return [
        (second, "call - Using run configuration [local]"),
        (second, "orders - Executing this pipeline using the Local Pipeline Engine"),
        (second, "orders - Execution started for pipeline [orders]"),
        *((second, line) for line in middle),
        (second, 'orders - Pipeline duration : 0.25 seconds [  0.250" ]'),
    ]


CONSOLE = (
    "===[Starting HopRun]====\n"
    + hop_text(
        (0, "HopRun - Enabling project 'sales'"),
        (0, "HopRun - Starting workflow: /etl/nightly.hwf"),
        (0, "nightly - Start of workflow execution"),
        (1, "nightly - Starting action [call]"),
        *child(1, "load.0 - Fin exécution (E=1, S=2, L=3, É=4, M=5, R=6)"),
        *child(1, "load.0 - Finished processing (I=0, O=0, R=0, W=9, U=0, E=0)"),
        *child(
            2,
            "load.0 - ERROR: cannot connect - refused\n  is the server running?",
            "load.0 - Finished processing (I=0, O=0, R=1, W=0, U=0, E=1)",
        ),
        (3, "nightly - Finished action [call] (result=[false])"),
        (3, "nightly - Workflow execution finished"),
        (3, 'nightly - Workflow duration : 3.2 seconds [  3.200" ]'),
    )
    + "HopRun exit.\n"
)


def test_a_console_log_becomes_a_tree_of_runs(store):
    store.load(
        CONSOLE,
        CONSOLE.replace("2026/03/14 02:00:02 - load.0 - E", "\x1b[31m2026/03/14 02:00:02 - load.0 - E"),
    )
    assert store.rows("SELECT job, status, duration_ms, parent_step, message FROM runs ORDER BY 1, 2") == [
        ("nightly", "failure", 3200, None, None),
        ("orders", "failure", 250, "call", "cannot connect - refused\n  is the server running?"),
        *[("orders", "success", 250, "call", None)] * 2,
    ]
    totals = dict(store.rows("SELECT label, sum(count) FROM meters GROUP BY label"))
    assert totals == {"input": 1, "output": 2, "read": 4, "written": 13, "updated": 5, "rejected": 6}
    assert store.rows("SELECT count() FROM logs") == [(CONSOLE.count("2026/03/14"),)]


@pytest.mark.parametrize("retyped", [" \u2013 ", " \u2014 ", "\xa0-\xa0"])
def test_dashes_and_spaces_as_a_word_processor_leaves_them(retyped):
    text = hop_text((0, "nightly - Start of workflow execution"), (1, "nightly - Starting action [call]"))
    first, second = text.splitlines(keepends=True)
    assert facts(first + second.replace(" - ", retyped)) == facts(text.replace(" - ", retyped)) == facts(text)


def test_a_console_log_that_grows_from_the_middle_of_a_line_keeps_each_line_once(store):
    for last_words in "project 'sal", "cannot conn", "refused\n", "exit.\n":
        store.load(CONSOLE[: CONSOLE.index(last_words) + len(last_words)])
    assert store.rows("SELECT count() FROM runs") == [(4,)]
    assert store.rows("SELECT count() FROM logs") == [(CONSOLE.count("2026/03/14"),)]
    assert store.rows("SELECT message FROM logs WHERE level = 'error'") == [
        ("cannot connect - refused\n  is the server running?",)
    ]


def test_a_line_may_lack_its_subject_or_mark_its_error_as_kettle_does(store):
    text = hop_text(
        (1, "ERROR: its channel was evicted"),
        (2, "load.0 - ERROR (version 9.4, build 1 by ci) : no table"),
        (3, "orders - Pipeline detected one or more transforms with errors."),
    )
    store.load(json_lines(pipeline_row(pipelineLogging=text, parentLogChannelId="a servlet")))
    assert store.rows("SELECT step, level, left(message, 11) FROM logs ORDER BY ts") == [
        (None, "error", "its channel"),
        ("load", "error", "no table"),
        (None, "info", "Pipeline de"),
    ]
    assert store.rows("SELECT parent_id, root_id = run_id FROM runs") == [(None, True)]


def test_finish_lines_that_come_late_and_reversed(store):
    store.load(
        hop_text(
            (0, "nightly - Start of workflow execution"),
            (0, "nightly - Starting action [check]"),
            (2, "nightly - Starting action [mend]"),
            (9, "nightly - Finished action [mend] (result=[true])"),
            (9, "nightly - Finished action [check] (result=[false])"),
            (9, "nightly - Workflow execution finished"),
        )
    )
    assert store.rows("SELECT status FROM runs") == [("success",)]
    assert store.rows("SELECT step, duration_ms FROM steps ORDER BY 1") == [("check", 2000), ("mend", 7000)]


def test_an_excerpt_with_no_run_keeps_its_identical_and_empty_lines(store):
    store.load(hop_text(*[(0, "Write to log.0 -")] * 3) + "2026/03/14 02:00:01 [Basic]    General - a - b\n")
    assert store.rows("SELECT message FROM logs ORDER BY ts") == [("",), ("",), ("",), ("a - b",)]
