"""Whatever goes wrong for one event costs that event alone, and never reaches the job."""

import decimal
import json
import logging
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import runmeter
from runmeter._delivery.packing import pack
from runmeter.testing import capture
from runmeter_streams.decode.decoder import decode
from tests.support.store import inputs


def hostile(error, *methods):
    def fail(*_):
        raise error("hostile")

    return type("Hostile", (), dict.fromkeys(methods, fail))()


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def broken_rows():
    yield {"id": 1}
    raise OSError("the cursor is closed")


def shipped(captured):
    """What a server would store, and the dead letters from the client."""
    captured.spool.seal()
    letters = []
    payloads = [payload for segment in captured.spool.sealed for _, payload in pack(segment, "json", letters)]
    return decode(inputs(payloads)), letters


PIECES = ["credentials={", "имя=", "password=", "\ud800", "\0", "%s", "%(a)s", "\n", '"', "\\", "😀", "/"]
TEXTS = st.builds(
    lambda pieces, times: "".join(pieces) * times,
    st.lists(st.sampled_from(PIECES) | st.text(st.characters(), max_size=3), max_size=4),
    st.sampled_from([1, 1, 1, 300, 20_000]),
)
ODD = {
    "text": lambda: hostile(MemoryError, "__str__", "__repr__", "__format__"),
    "rows": lambda: hostile(RecursionError, "__iter__", "__len__"),
    "truth": lambda: hostile(ValueError, "__bool__", "__eq__", "__hash__", "__int__", "__float__"),
    "attributes": lambda: hostile(RuntimeError, "__getattribute__"),
    "deep": lambda: nested(3000),
    "broken": broken_rows,
    "huge": lambda: 10**5000,
    "nan": lambda: decimal.Decimal("sNaN"),
}
VALUES = st.recursive(
    TEXTS | st.none() | st.integers() | st.floats() | st.decimals() | st.binary(max_size=5) | st.datetimes(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=3,
).map(lambda value: ("plain", value)) | st.sampled_from(list(ODD)).map(lambda name: (name, None))


def fail_step(run, value):
    with suppress(ValueError), run.step("failing"):
        raise ValueError(value)


def die(run, value):
    with pytest.raises(runmeter.Die):
        run.die(value, code=value, priority=value)


def bridge(_run, value):
    runmeter.LogHandler().emit(
        logging.makeLogRecord({"msg": value, "levelno": 30, "name": "app", "x": value})
    )


CALLS = {
    "message": lambda run, value: run.log.info(value),
    "argument": lambda run, value: run.log.error("%s and %r", value, value),
    "fields": lambda run, value: run.log.info("fields", data=value, code=value, exc_info=value),
    "level": lambda run, value: run.log.log(value, "level"),
    "channel": lambda run, value: run.channel(value).info("channel"),
    "warn": lambda run, value: run.warn(value, code=value, priority=value),
    "count": lambda run, value: (run.meter(value).add(value), run.meter("set").set(value)),
    "meter": lambda run, value: run.meter("share", value, value).add(),
    "summary": lambda run, value: run.summary(value, rows=value, one=[value]),
    "step": lambda run, value: run.step(value).start().failure(value, code=value),
    "run": lambda run, value: runmeter.start("child", project=value, params=value, level=value).success(
        value
    ),
    "exception": fail_step,
    "die": die,
    "logging": bridge,
}


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(list(CALLS)), VALUES), min_size=1, max_size=4))
def test_no_value_reaches_the_job_or_costs_another_event(calls):
    with capture() as captured, runmeter.run("job") as run:
        for number, (call, (kind, value)) in enumerate(calls):
            CALLS[call](run, ODD[kind]() if kind in ODD else value)
            assert runmeter.current() is run
            run.log.info("after %d", number)
        run.failure("the end")

    batch, letters = shipped(captured)
    assert not batch.dead_letters
    assert not letters or any(kind in ODD for _, (kind, _) in calls)
    assert {f"after {number}" for number in range(len(calls))} <= set(batch.events["message"])
    kinds = batch.events["kind"].to_list()
    assert [kinds.count(f"{kind}_start") for kind in ("run", "step")] == [
        kinds.count(f"{kind}_end") for kind in ("run", "step")
    ]
    assert (captured.run("job").status, captured.run("job").message) == ("failure", "the end")


def record_ten_things(chosen):
    def text(number):
        return f"{'POISON' if number == chosen else 'thing'} {number};" + " " * 70_000

    with runmeter.run("job", params={"text": text(0)}) as run:
        run.log.info(text(1))
        run.log.warning("fields", text=text(2) * 2)
        run.summary(rows=[text(3) * 2, text(4) * 2])
        run.step("one").start().success(text(5))
        fail_step(run, text(6))
        die(run, text(7))
        bridge(run, text(8))
        run.failure(text(9))


STAGES = {
    "hiding": ["runmeter._process.job_secrets.occur_in"],
    "masking": [
        "runmeter._recording.values.clip",
        "runmeter._recording.runs.mask_json",
        "runmeter._recording.summaries.record_pieces",
    ],
    "encoding": ["runmeter._recording.emitter._encode_into"],
    "spooling": ["runmeter._delivery.spool.Spool.append"],
}


@pytest.mark.parametrize("stage", STAGES)
@settings(max_examples=10)
@given(chosen=st.integers(0, 9), error=st.sampled_from([ValueError, MemoryError, RecursionError]))
def test_a_stage_that_raises_for_one_event_costs_that_event(stage, chosen, error):
    def poisoned(original):
        def call(*arguments):
            if "POISON" in repr(arguments):
                raise error("the stage broke")
            return original(*arguments)

        return call

    with capture() as captured, pytest.MonkeyPatch.context() as patch:
        for target in STAGES[stage]:
            patch.setattr(target, poisoned(eval(target)))
        record_ten_things(chosen)

    batch, letters = shipped(captured)
    stored = repr(captured.events)
    assert [number for number in range(10) if f"thing {number};" not in stored] == [chosen]
    assert "POISON" not in stored and not batch.dead_letters
    assert letters and all(error.__name__ in letter.reason for letter in letters)
    assert (captured.run().status, captured.run().steps) == (
        "failure",
        {"one": "success", "failing": "failure"},
    )


def test_calls_on_a_nearly_full_stack_do_not_raise(captured):
    def descend(run, meter):
        try:
            left = descend(run, meter) + 1
        except RecursionError:
            return 0
        if 3 <= left < 40:
            try:
                run.log.info("deep", left=left)
                run.summary(rows=[left])
                meter.add(0.5)
            except RecursionError:
                raised.append(left)
        return left

    raised = []
    with runmeter.run("job") as run:
        descend(run, run.meter("depth"))
    assert (raised, captured.run().status) == ([], "success")
    assert any("a log line: RecursionError" in letter.reason for letter in shipped(captured)[1])


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit])
def test_the_jobs_own_interruptions_pass(captured, error):
    with runmeter.run("job") as run:
        for call in ("message", "summary"):
            with pytest.raises(error):
                CALLS[call](run, hostile(error, "__str__", "__iter__"))


def test_rows_that_cannot_be_read_leave_a_warning_with_the_cause(captured):
    with runmeter.run("job") as run:
        run.summary(invoices=broken_rows(), orders=[{"id": 2}])
    assert captured.run().changes == {"invoices": [{"id": 1}], "orders": [{"id": 2}]}
    assert captured.run().logs[0].message == "summary invoices is incomplete: OSError: the cursor is closed"


def test_what_was_not_recorded_is_a_dead_letter(host):
    done = host.python("""
        class Row:
            def _asdict(self):
                raise OSError("the row is gone")
        with runmeter.run(JOB) as run:
            run.summary(invoices=[{"id": 1}, Row(), {"id": 2}])
            print(run.id)
    """)
    origin = f"run {done.stdout.decode().strip()}"
    assert host.server.rows(f"SELECT reason FROM dead_letters WHERE position(origin, '{origin}')") == [
        ("could not record a record of summary invoices: OSError: the row is gone",)
    ]
    assert host.rows("count()", "changes") == [(2,)]


def test_other_notices_never_hide_that_events_are_pending(host, gate):
    code = "with runmeter.run(JOB) as run:\n    for n in range(50): run.log.log(f'level {n}', 'text')"
    done = host.run([sys.executable, host.script(code)], EXIT_WAIT="")
    assert done.stderr.count("unknown log level") == 20
    assert "events are pending" in done.stderr


SECRET = 'tr0ub4"dor-&-3xample'


def test_the_jobs_own_secrets_never_reach_the_spool(captured, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "an-earlier-0ne")
    with suppress(OSError), runmeter.run("job", params={"key": "an-earlier-0ne"}) as run:
        monkeypatch.setenv("API_TOKEN", SECRET)
        run.log.info("renewed as %s", SECRET)
        monkeypatch.setenv("DB_PASSWORD", "added-l4ter")
        run.log.info("added-l4ter")
        monkeypatch.delenv("API_TOKEN")
        with run.step(f"use {SECRET}") as step:
            step.meter(SECRET).add()
            step.log.info("sent", body=json.dumps([SECRET]))
            step.summary(rows=[{"note": SECRET}, {"note": SECRET * 20_000}])
        raise OSError(SECRET)

    assert captured.run().changes["rows"] == [{"note": "***"}, {"note": "***" * 20_000}]
    spooled = b"".join(captured.spool.sealed)
    assert [part for part in (b"earlier", b"tr0ub4", b"l4ter") if part in spooled] == []


@pytest.mark.parametrize(
    "secret", ["password=hunter2hunter2", "postgres://app:hunter2hunter2@db", "hunter2-own"]
)
def test_no_half_of_a_secret_is_left_where_a_line_is_cut(captured, monkeypatch, secret):
    monkeypatch.setenv("API_TOKEN", "hunter2-own")
    with runmeter.run("job") as run:
        for before in range(31_950, 31_990, 7):
            run.log.info(" ".join(["." * before, secret, "." * 300_000, secret, "." * before]))
        run.log.info("password=" + "hunter2" * 100_000)
    messages = [log.message for log in captured.run().logs]
    assert len(messages) == 7 and all("bytes cut" in message for message in messages)
    assert not [part for part in ("hun", "ter", "own", "r2") if part in "".join(messages)]
