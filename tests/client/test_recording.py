import asyncio
import collections
import dataclasses
import datetime
import decimal
import itertools
import json
import sys
import threading

import numpy
import pandas
import polars
import pyarrow
import pytest

import runmeter


def test_it_records_steps_meters_logs_and_changes(captured):
    with runmeter.run("load", project="billing", context="prod", version="1.2", params={"day": 4}) as run:
        for _ in range(2):
            with run.step("extract") as step:
                for row in step.meter("read").track(range(10)):
                    if row % 2:
                        step.meter("valid", reference="read", bands={"low": (None, 90)}).add()
                with step.step("parse"):
                    runmeter.log.info("read %s", "a.csv")
        run.summary(invoice_updates=[{"id": 123, "total": 9.5}])

    recorded = captured.run()
    header = recorded.header
    assert (header.id, header.project, header.context, header.version) == (run.id, "billing", "prod", "1.2")
    assert (recorded.status, recorded.params) == ("success", {"day": 4})
    assert recorded.steps == {"extract": "success", "extract/parse": "success"}
    assert recorded.meters == {"extract/read": 20, "extract/valid": 10}
    assert {(log.step, log.message) for log in recorded.logs} == {("extract/parse", "read a.csv")}
    assert recorded.changes == {"invoice_updates": [{"id": 123, "total": 9.5}]}
    valid = next(event for event in recorded.events if event.label == "valid")
    assert (valid.reference, json.loads(valid.bands)) == ("read", {"low": [None, 90]})
    assert [event.seq for event in recorded.events] == list(range(recorded.events[-1].sent))


def test_an_exception_is_logged_once_on_the_step_that_raised(captured):
    with pytest.raises(ZeroDivisionError), runmeter.run("job") as run, run.step("a") as a, a.step("b"):
        _ = 1 / 0

    recorded = captured.run()
    assert (recorded.status, recorded.message) == ("failure", "ZeroDivisionError: division by zero")
    assert recorded.steps == {"a": "failure", "a/b": "failure"}
    [log] = recorded.logs
    error = json.loads(log.data)
    assert (log.step, log.level, error["type"]) == ("a/b", "error", "ZeroDivisionError")
    assert "_ = 1 / 0" in error["traceback"]


def test_each_retry_logs_the_same_exception_object_again(captured):
    error = TimeoutError("slow")
    with runmeter.run("job") as run:
        for _ in range(3):
            with pytest.raises(TimeoutError), run.step("try"):
                raise error
    assert (captured.run().status, len(captured.run().logs)) == ("success", 3)


@pytest.mark.parametrize(
    ("error", "status", "code"),
    [
        (SystemExit(), "success", None),
        (SystemExit(0), "success", None),
        (SystemExit(3), "failure", 3),
        (SystemExit("no input"), "failure", 1),
        (KeyboardInterrupt(), "stopped", None),
        (asyncio.CancelledError(), "stopped", None),
    ],
)
def test_how_a_block_is_left_gives_the_status(captured, error, status, code):
    with pytest.raises(type(error)), runmeter.run("job"):
        raise error
    assert (captured.run().status, captured.events[-1].code) == (status, code)


def test_a_declared_failure_stands_but_a_declared_success_yields_to_a_crash(captured):
    with runmeter.run("declared") as run:
        run.failure("empty input", code=7)
    with pytest.raises(KeyError), runmeter.run("crashed") as run:
        run.success("done")
        raise KeyError
    assert [(run.status, run.message) for run in captured.runs] == [
        ("failure", "empty input"),
        ("failure", "KeyError"),
    ]


def test_warn_and_die_carry_a_priority_and_a_code(captured):
    with pytest.raises(runmeter.Die), runmeter.run("job") as run, run.step("check") as step:
        step.warn("late", code=42)
        step.die("empty", code=4, priority=6)
    assert [(log.level, log.code) for log in captured.run().logs] == [("warning", 42), ("critical", 4)]
    assert (captured.run().status, captured.run().message, captured.events[-1].code) == (
        "failure",
        "empty",
        4,
    )


@dataclasses.dataclass
class Invoice:
    id: int
    total: float


ROWS = [{"id": 1, "total": 9.5}, {"id": 2, "total": 3.0}]


@pytest.mark.parametrize(
    "table",
    [
        ROWS,
        iter(ROWS),
        [Invoice(**row) for row in ROWS],
        [collections.namedtuple("Row", "id total")(**row) for row in ROWS],
        [{"id": numpy.int64(row["id"]), "total": numpy.float32(row["total"])} for row in ROWS],
        [{**row, "total": decimal.Decimal(row["total"])} for row in ROWS],
        pandas.DataFrame(ROWS),
        pandas.DataFrame(ROWS).set_index("id"),
        polars.DataFrame(ROWS),
        pyarrow.Table.from_pylist(ROWS),
    ],
)
def test_every_kind_of_table_gives_the_same_records(captured, table):
    runmeter.start("job").success({"invoices": table})
    assert captured.run().changes == {"invoices": ROWS}


def test_a_summary_is_outlined_in_the_message_and_not_copied(captured):
    runmeter.start("job").success({"patients": [{"id": 123, "name": "Ada"}], "visits": ROWS})
    assert captured.run().message == "patients: 1 record, visits: 2 records"
    assert [event.kind for event in captured.events if "Ada" in repr(event)] == ["summary"]


def test_missing_values_and_times_in_a_frame_become_plain_json(captured):
    frame = pandas.DataFrame({"at": [datetime.datetime(2027, 1, 4), None], "n": pandas.array([1, None])})
    runmeter.start("job").success("done", rows=frame, one=Invoice(1, float("nan")))
    assert captured.run().changes == {
        "rows": [{"at": "2027-01-04T00:00:00", "n": 1}, {"at": None, "n": None}],
        "one": [{"id": 1, "total": None}],
    }


def test_a_meter_is_exact_under_threads(captured):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with runmeter.run("job") as run:

            def count():
                for _ in run.meter("rows").track(range(20_000)):
                    run.meter("rows").add(2)

            threads = [threading.Thread(target=count) for _ in range(6)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert captured.run().meters == {"rows": 360_000}


def test_rows_taken_after_their_step_ended_still_count(captured):
    with runmeter.run("job") as run:
        with run.step("extract") as step:
            rows = step.meter("read").track(range(1000))
            step.meter("none")
        assert sum(rows) == 499_500
    assert captured.run().meters == {"extract/read": 1000, "extract/none": 0}
    assert len(captured.events) < 10


def test_concurrent_runs_and_steps_take_work_in_proportion_to_their_number(captured):
    @runmeter.run("child")
    @runmeter.step
    async def item():
        await asyncio.sleep(0)

    @runmeter.run("job")
    async def job(items):
        await asyncio.gather(*(item() for _ in range(items)))

    def lines_run_for(items):
        lines, tracer = itertools.count(), sys.gettrace()

        def trace(*_):
            next(lines)
            return trace

        sys.settrace(trace)
        try:
            asyncio.run(job(items))
        finally:
            sys.settrace(tracer)
        return next(lines)

    lines_run_for(1)
    assert lines_run_for(400) < 10.5 * lines_run_for(40)


def test_decorators_cover_the_whole_of_any_kind_of_function(captured):
    @runmeter.step
    def numbers():
        runmeter.log.info("generating")
        yield 1

    @runmeter.step("fetch")
    async def pages():
        yield 2
        runmeter.log.info("fetched")

    @runmeter.run("job")
    async def job(offset):
        async with runmeter.step("sum"):
            return offset + sum(numbers()) + sum([page async for page in runmeter.meter("n").track(pages())])

    assert [asyncio.run(job(offset)) for offset in (0, 10)] == [3, 13]
    assert job.__name__ == "job"
    first, second = captured.runs
    assert [log.step for log in first.logs] == ["sum/numbers", "sum/fetch"]
    assert (second.meters, second.header.parent_id) == ({"sum/n": 1}, None)


def test_outside_any_run_calls_work_and_record_nothing(captured):
    with runmeter.step("alone") as step:
        step.log.info("hello")
        step.meter("rows").add(2)
        runmeter.summary(rows=[1])
    assert (captured.runs, step.meter("rows").count) == ([], 2)
