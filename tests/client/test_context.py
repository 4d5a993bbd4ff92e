import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import runmeter


def test_threads_and_reused_pool_threads_follow_the_step_that_gave_them_work(captured):
    with ThreadPoolExecutor(1) as pool, runmeter.run("job") as run:
        for name in ("a", "b"):
            with run.step(name):
                pool.submit(lambda: runmeter.log.info("pool")).result()
                thread = threading.Thread(target=lambda: runmeter.log.info("thread"))
                thread.start()
                thread.join()
    assert [log.step for log in captured.run().logs] == ["a", "a", "b", "b"]


def test_concurrent_tasks_keep_their_own_runs(captured):
    async def job(name, mine, other):
        with runmeter.run(name), runmeter.step(f"in {name}"):
            mine.set()
            await other.wait()
            await asyncio.to_thread(lambda: runmeter.log.info(name))

    async def both():
        a, b = asyncio.Event(), asyncio.Event()
        await asyncio.gather(job("a", a, b), job("b", b, a))

    asyncio.run(both())
    assert [(run.header.parent_id, run.logs[0].step, run.logs[0].message) for run in captured.runs] == [
        (None, "in a", "a"),
        (None, "in b", "b"),
    ]
    assert "RUNMETER_PARENT" not in os.environ


def run_tree(host):
    rows = host.rows("job, run_id, parent_id, root_id, project")
    names = {row[1]: row[0].removeprefix(host.job) for row in rows}
    return sorted(
        (names[id], names.get(parent), names[root], project) for _, id, parent, root, project in rows
    )


def test_child_processes_of_concurrent_runs_find_their_own_parent_and_root(host):
    host.python("""
        import subprocess, threading
        if sys.argv[1:]:
            with runmeter.run(JOB + sys.argv[1]):
                if sys.argv[1] == "a1":
                    os.system(f"{sys.executable} {__file__} a2")
            sys.exit()
        both = threading.Barrier(2)
        def job(name):
            with runmeter.run(JOB + name, project=name), runmeter.step("call"):
                both.wait()
                subprocess.run([sys.executable, __file__, name + "1"], check=True)
                both.wait()
        threads = [threading.Thread(target=job, args=name) for name in "ab"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    """)
    assert run_tree(host) == [
        ("a", None, "a", "a"),
        ("a1", "a", "a", "a"),
        ("a2", "a1", "a", "a"),
        ("b", None, "b", "b"),
        ("b1", "b", "b", "b"),
    ]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_counts_made_in_terminated_pool_workers_are_kept(host, method):
    done = host.python(f"""
        import multiprocessing
        def work(meter):
            meter.add(2)
            for _ in runmeter.meter("rows").track(range(100)):
                pass
        def child():
            with runmeter.run(JOB + "child"):
                pass
        if __name__ == "__main__":
            processes = multiprocessing.get_context({method!r})
            with runmeter.run(JOB) as run, run.step("map") as step:
                step.meter("rows").add(7)
                with processes.Pool(2) as pool:
                    pool.map(work, [run.meter("calls")] * 30)
                process = processes.Process(target=child)
                process.start()
                process.join()
    """)
    assert host.rows("step, label, count", "meters", "ORDER BY 2") == [
        (None, "calls", 60),
        ("map", "rows", 3007),
    ]
    assert run_tree(host) == [("", None, "", None), ("child", "", "", None)]
    assert host.rows("status, events_received = events_expected") == [("success", 1)] * 2
    assert (done.stderr, host.spooled()) == ("", [])


@pytest.mark.parametrize("pool", ["multiprocessing.Pool(1)", "futures.ProcessPoolExecutor(1)"])
def test_a_process_pool_that_outlives_a_run_reports_to_the_one_that_gave_the_work(host, pool):
    host.python(f"""
        import multiprocessing
        from concurrent import futures
        def work(amount):
            runmeter.meter("rows").add(amount)
        if __name__ == "__main__":
            with {pool} as pool:
                for amount in (1, 10):
                    with runmeter.run(JOB), runmeter.step(str(amount)):
                        list(pool.map(work, [amount] * 3))
    """)
    assert host.rows("step, count", "meters", "ORDER BY 1") == [("1", 3), ("10", 30)]


def test_forks_add_to_a_run_but_neither_end_it_nor_repeat_its_counts(host):
    host.python("""
        with runmeter.run(JOB) as run:
            rows = run.meter("rows")
            rows.add(100)
            for number in range(1000):
                run.log.info("before")
            for leave in (os._exit, sys.exit):
                if not os.fork():
                    rows.add(5)
                    rows.add(5)
                    run.log.info("fork")
                    leave(9)
                os.wait()
            run.log.info("after")
            rows.add()
    """)
    assert host.rows("status, errors") == [("success", 0)]
    assert host.rows("count", "meters") == [(121,)]
    assert host.rows("message, count()", "logs", "GROUP BY 1 ORDER BY 1") == [
        ("after", 1),
        ("before", 1000),
        ("fork", 2),
    ]


def test_capture_can_be_limited_to_named_jobs_or_switched_off(host):
    script = """
        with runmeter.run(JOB + "a"), runmeter.run(JOB + "bb") as skipped, runmeter.run(JOB + "c1"):
            skipped.log.info("unseen")
    """
    host.python(script, DISABLED="1")
    assert not host.home.exists()
    host.python(script, JOBS="*a, *c?")
    assert run_tree(host) == [("a", None, "a", None), ("c1", "a", "a", None)]
    assert host.rows("message", "logs") == []
