"""Which calls a replay skips, which it runs, and which make it stop."""

import asyncio
import functools
import itertools
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import runmeter
from runmeter._journal import matching
from runmeter.testing import capture


@pytest.fixture
def ran():
    return []


@pytest.fixture
def double(ran):
    @runmeter.task
    def double(number, note=None):
        ran.append(number)
        return number * 2

    return double


def test_equal_calls_get_their_own_results_in_order(host):
    tickets, seen = itertools.count(), []
    draw = runmeter.task(lambda: next(tickets))

    def body():
        seen.append([draw() for _ in range(3 if host.is_broken else 4)])

    runmeter.replay(*host.fail_here(body))
    assert seen == [[0, 1, 2], [0, 1, 2, 3]]


def test_order_and_the_way_of_passing_arguments_do_not_matter(host, ran, double):
    def body():
        if host.is_broken:
            double(1), double(2)
        else:
            assert (double(number=2, note=None), double(1), double(3)) == (4, 2, 6)

    assert runmeter.replay(*host.fail_here(body)).exit_code == 0
    assert ran == [1, 2, 3]


def test_a_call_that_the_job_retried_is_not_repeated(host, ran):
    @runmeter.task
    def flaky():
        ran.append("try")
        return 1 / (len(ran) // 3)

    def body():
        while True:
            try:
                return flaky()
            except ZeroDivisionError:
                continue

    assert runmeter.replay(*host.fail_here(body)).exit_code == 0
    assert len(ran) == 3


def test_calls_inside_a_finished_task_do_not_stand_for_later_ones(host, ran, double):
    @runmeter.task
    def outer(name):
        double(1)
        if name == "b":
            host.check()

    runmeter.replay(*host.fail_here(lambda: (outer("a"), outer("b"), double(1))))
    assert ran == [1, 1, 1]


def test_the_failed_task_may_change_and_keeps_what_finished_inside_it(host, ran, double):
    @runmeter.task
    def outer(setting):
        double(1), host.check(), double(2)

    assert runmeter.replay(*host.fail_here(lambda: outer(host.is_broken))).exit_code == 0
    assert ran == [1, 2]


@pytest.fixture
def patient(monkeypatch):
    """A busy machine must not be taken for a call that never comes."""
    monkeypatch.setattr(matching, "PATIENCE_S", 120)


def test_a_new_call_in_a_thread_may_overtake_the_recorded_ones(host, ran, double, patient):
    overtaken = threading.Event()

    def work(number):
        overtaken.set() if number == 9 or host.is_broken else overtaken.wait()
        return double(number)

    def body():
        numbers = [1, 2, 3] if host.is_broken else [1, 2, 3, 9]
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, numbers)) == [number * 2 for number in numbers]

    assert runmeter.replay(*host.fail_here(body)).exit_code == 0
    assert sorted(ran) == [1, 2, 3, 9]


def test_many_threads_share_a_journal(host, ran, double, patient):
    def body():
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(double, range(100 if host.is_broken else 200)))

    assert runmeter.replay(*host.fail_here(body)).exit_code == 0
    assert sorted(ran) == list(range(200))


def test_coroutines_keep_their_own_nested_results(host, patient):
    tickets, seen = itertools.count(), {}

    @runmeter.task
    async def draw():
        await asyncio.sleep(0)
        return next(tickets)

    @runmeter.task
    async def fetch(name):
        seen.setdefault(name, []).append(await draw())
        await asyncio.sleep(0)
        host.check()

    async def main():
        await asyncio.gather(*map(fetch, "abc" if host.is_broken else "dcba"), return_exceptions=True)

    assert runmeter.replay(*host.fail_here(lambda: asyncio.run(main()))).exit_code == 0
    assert seen == {"a": [0, 0], "b": [1, 1], "c": [2, 2], "d": [3]}


def test_changed_arguments_in_threads_stop_the_replay_and_can_be_reused(host, ran, double, monkeypatch):
    monkeypatch.setattr(matching, "PATIENCE_S", 0.05)
    seen = []

    def body():
        with ThreadPoolExecutor(3) as pool:
            numbers = [1, 2, 3] if host.is_broken else [3, 1, 2]
            seen.append(list(pool.map(lambda number: double(number, host.is_broken), numbers)))

    run, job = host.fail_here(body)
    assert runmeter.replay(run, job).exit_code == 1
    assert runmeter.replay(run, job, reuse=["double"]).exit_code == 0
    assert (sorted(ran), seen) == ([1, 2, 3], [[2, 4, 6], [6, 2, 4]])


def test_a_job_cannot_swallow_the_stop(host, ran, double, capsys):
    def body():
        for number in (1, 2) if host.is_broken else (5, 2, 3):
            swallowing(number)

    def swallowing(number):
        try:
            double(number)
        except BaseException as stop:
            ran.append(type(stop).__name__)

    run, job = host.fail_here(body)
    attempt = runmeter.replay(run, job)
    assert attempt.exit_code == 1
    assert ran == [1, 2, "ReplayStopped", "ReplayStopped", "ReplayStopped"]
    assert "task double finished before, but its arguments have changed (number)" in capsys.readouterr().err
    assert host.rows("journal", attempt.run_id)[-1]["message"] == "failure"


def test_a_result_is_recorded_as_it_was_returned(host):
    seen = []
    rows = runmeter.task(lambda: [1])

    def body():
        seen.append(rows())
        seen[-1].append(2)

    runmeter.replay(*host.fail_here(body))
    assert seen == [[1, 2], [1, 2]]


def test_generators_and_results_that_cannot_be_stored_run_again(host, ran, double):
    @runmeter.task
    def connect():
        ran.append("connect")
        double(1)
        return threading.Lock()

    @runmeter.task
    def numbers():
        ran.append("numbers")
        yield double(2)

    run, job = host.fail_here(lambda: (connect(), list(numbers())))
    assert "result not stored: it holds a lock" in [row["message"] for row in host.rows("journal", run)]
    assert runmeter.replay(run, job).exit_code == 0
    assert ran == ["connect", 1, "numbers", 2, "connect", "numbers"]


class Loader:
    loaded = ()

    def __init__(self, table):
        self.table, self.connection = table, sqlite3.connect(":memory:")

    def name(self):
        return self.table

    @runmeter.task
    def load(self):
        Loader.loaded += (self.table,)
        return self.table

    @runmeter.task
    @classmethod
    def describe(cls):
        return cls.__name__


def test_methods_are_told_apart_by_their_objects(host, capsys):
    def body():
        tables = "ab" if host.is_broken else "bac"
        assert [Loader(table).load() for table in tables] == list(tables)
        assert Loader.describe() == "Loader"

    assert runmeter.replay(*host.fail_here(body)).exit_code == 0
    assert Loader.loaded == ("a", "b", "c")
    assert "part of self could be compared by type only" in capsys.readouterr().err


def test_an_iterator_is_not_consumed_and_is_not_assumed_to_be_the_same(host, capsys):
    totals = []

    @runmeter.task
    def add(rows):
        totals.append(sum(rows))

    run, job = host.fail_here(lambda: add(row for row in range(4)))
    assert runmeter.replay(run, job).exit_code == 1
    assert "cannot be compared with the record (rows)" in capsys.readouterr().err
    assert runmeter.replay(run, job, rerun=["add"]).exit_code == 0
    assert totals == [6, 6]


def test_a_task_that_altered_its_argument_is_not_skipped_unasked(host, capsys):
    seen = []

    @runmeter.task
    def fill(rows):
        rows.append(1)

    def body():
        seen.append([])
        fill(seen[-1])

    run, job = host.fail_here(body)
    assert runmeter.replay(run, job).exit_code == 1
    assert "it altered its arguments (rows)" in capsys.readouterr().err
    assert runmeter.replay(run, job, rerun=["*"]).exit_code == 0
    assert seen == [[1], [], [1]]


@pytest.mark.parametrize("bind", [lambda text: functools.partial(len, text), lambda text: Loader(text).name])
def test_what_a_function_is_bound_to_counts_as_an_argument(host, bind):
    run, job = host.fail_here(lambda: runmeter.task(bind(str(host.is_broken)))())
    assert runmeter.replay(run, job).exit_code == 1


def test_ignored_arguments_may_differ(host, ran):
    @runmeter.task(name="send", ignore=["token"])
    def send_it(text, token):
        ran.append(token)

    done = runmeter.replay(*host.fail_here(lambda: send_it("hello", host.is_broken)))
    assert (done.exit_code, done.skipped, ran) == (0, ["send"], [True])


def test_a_task_that_reports_failure_without_raising_runs_again(host, ran):
    @runmeter.task
    def check():
        ran.append("check")
        runmeter.current().failure("no rows")

    runmeter.replay(*host.fail_here(check))
    assert ran == ["check", "check"]


def test_a_nested_run_that_succeeded_is_not_repeated(host, ran, double):
    children = []

    def body():
        with runmeter.run("child") as child:
            children.append(child)
            double(1)

    _, job = host.fail_here(body)
    assert runmeter.replay(children[0].id, job).exit_code == 0
    assert ran == [1]
    assert children[1].emitter.header.replay_of == children[0].id


def test_a_failed_nested_run_keeps_the_journal_though_its_parent_succeeds(host, ran, double):
    def job():
        with runmeter.run("parent"), runmeter.run("child") as child:
            double(1)
            if host.is_broken:
                child.failure("no rows")

    job()
    host.fix()
    assert runmeter.replay(host.live[0], job).exit_code == 0
    assert (ran, host.live) == ([1], [])


def test_calls_that_a_replay_never_reaches_are_reported(host, double, capsys):
    runmeter.replay(*host.fail_here(lambda: host.is_broken and double(1)))
    assert "did not reach 1 of the calls that had finished before (double)" in capsys.readouterr().err


def test_outside_a_run_and_under_capture_a_task_is_only_called(host, double):
    assert double(1) == 2
    with capture() as captured, runmeter.run("job") as run:
        run.failure(str(double(2)))
    assert captured.run().steps == {"double": "success"}
    assert not host.journals.exists()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_share_the_journal(host, method):
    run = host.fail(f"""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        @runmeter.task
        def square(number):
            if number == 5:
                fail_until_fixed()
            did(number)
            return number * number

        @runmeter.task
        def squares():
            with ProcessPoolExecutor(2, multiprocessing.get_context("{method}")) as pool:
                futures = [pool.submit(square, number) for number in [1, 1, 1, *range(2, 20)]]
            return [future.result() for future in futures]

        if __name__ == "__main__":
            with runmeter.run("pool"):
                did(sum(squares()))
    """)
    assert len(host.executed()) == 20
    host.fix()
    assert runmeter.replay(run).exit_code == 0
    assert host.executed() == ["5", "2472"]
