"""Each job runs bare, with a stand-in that does nothing, and recorded. It must observe the same."""

import re
import signal
import sys
import textwrap

import pytest

STAND_IN = """
class Nothing:
    def __getattr__(self, name): return self
    def __call__(self, *args, **kwargs): return args[0] if args and callable(args[0]) else self
    def __enter__(self): return self
    def __exit__(self, *exception): pass
def __getattr__(name):
    if name.startswith("__"): raise AttributeError(name)
    return Nothing()
"""

STATE = """
    import builtins, gc, logging, multiprocessing.pool, random, signal, subprocess, threading, warnings
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
    OWNERS = [sys, os, builtins, signal, signal._signal, warnings, logging.Logger, threading,
        threading.Thread, subprocess.Popen, multiprocessing.process.BaseProcess, multiprocessing.pool.Pool,
        ProcessPoolExecutor, ThreadPoolExecutor]
    def functions():
        return {(owner, name): now for owner in OWNERS for name, now in vars(owner).items() if callable(now)}
    def changed(before):
        return [key[1] for key, now in functions().items() if before.get(key, now) is not now]
    def state():
        print([signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)])
        print(signal.set_wakeup_fd(-1), signal.pthread_sigmask(signal.SIG_BLOCK, []))
        print([thread.name for thread in threading.enumerate()], random.random(), gc.isenabled())
        print(sys.stdout is sys.__stdout__, sys.stderr is sys.__stderr__, len(warnings.filters))
    random.seed(1)
    before, environment = functions(), dict(os.environ)
"""

# Each has the code that it exits with, and the status of its run.
JOBS = {
    "state of the process": (
        0,
        "success",
        STATE
        + """
    run = runmeter.start(JOB)
    run.log.info("hello")
    run.meter("rows").add(None)
    thread = threading.Thread(target=int, name="own")
    thread.start(); thread.join()
    print(sorted(vars(thread)))
    state()
    run.success()
    state()
    print(changed(before), os.environ == environment, signal._signal.getsignal(signal.SIGTERM))
    print([line for line in open("/proc/self/status") if line.startswith("SigCgt")][0][-5:])
    print(hasattr(sys, "monitoring") and [sys.monitoring.get_tool(tool) for tool in range(6)])
    """,
    ),
    "exceptions": (
        1,
        "failure",
        """
    import dataclasses, pickle, weakref
    class ApiError(Exception):
        def __init__(self, status): self.status = status
    class Resource:
        pass
    @runmeter.step
    def fetch():
        resource = Resource()
        weakref.finalize(resource, print, "released")
        raise ApiError(404)
    @runmeter.step
    def pages():
        yield fetch()
    with runmeter.run(JOB):
        try:
            fetch()
        except ApiError as error:
            print(vars(error), pickle.dumps(error), error.__context__)
        print("handled")
        list(pages())
    """,
    ),
    "timeouts raised by a signal handler": (
        0,
        "success",
        """
    import signal
    def expire(number, frame):
        raise TimeoutError
    signal.signal(signal.SIGALRM, expire)
    with runmeter.run(JOB) as run:
        for attempt in range(40):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0005)
                for row in range(100_000):
                    run.log.info("row %s", row, **{"of": [range(3)]} if attempt % 2 else {})
                    run.meter("rows").add(0.5)
                print("swallowed")
                break
            except TimeoutError:
                pass
    """,
    ),
    "a handler that chains to the previous one": (
        -signal.SIGTERM,
        "stopped",
        """
    import signal
    def handler(number, frame):
        print("cleanup", previous, flush=True)
        if callable(previous):
            previous(number, frame)
        else:
            signal.signal(number, previous)
            os.kill(os.getpid(), number)
    with runmeter.run(JOB):
        previous = signal.signal(signal.SIGTERM, handler)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(1)
        print("still running")
    """,
    ),
    "a handler that yields to any other": (
        0,
        "success",
        """
    import signal
    with runmeter.run(JOB):
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, lambda *_: (print("saved a checkpoint"), sys.exit(0)))
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(1)
    """,
    ),
    "signals that are blocked or left to an event loop": (
        -signal.SIGTERM,
        "stopped",
        """
    import asyncio, signal
    async def main():
        heard = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, heard.set)
        os.kill(os.getpid(), signal.SIGTERM)
        print(await heard.wait())
    with runmeter.run(JOB):
        asyncio.run(main())
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.3)
        print(signal.sigpending(), flush=True)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        time.sleep(1)
        print("still running")
    """,
    ),
    "closing descriptors": (
        0,
        "success",
        """
    import signal, tempfile
    signal.signal(signal.SIGUSR1, lambda *_: print("signal"))
    with runmeter.run(JOB) as run:
        runmeter.flush(60)
        run.log.info("before")
        os.closerange(3, 2**16)
        file = tempfile.TemporaryFile(buffering=0)
        for number in range(file.fileno() + 1, min(os.sysconf("SC_OPEN_MAX"), 8192) - 20):
            os.dup2(file.fileno(), number)
        signal.raise_signal(signal.SIGUSR1)
        run.log.info("after")
    print(os.fstat(file.fileno()).st_size, all(os.fstat(fd) for fd in range(file.fileno(), number + 1)))
    """,
    ),
    "forks": (
        0,
        "success",
        """
    import re, signal, subprocess, threading, warnings
    warnings.simplefilter("always")
    warnings.showwarning = lambda message, *_: print(re.sub(r"\\d", "", str(message)))
    def fork():
        if not (child := os.fork()):
            time.sleep(5)
            os._exit(0)
        os.kill(child, signal.SIGTERM)
        print(os.waitpid(child, 0)[1], len(warnings.filters))
    with runmeter.run(JOB):
        subprocess.run("true", preexec_fn=int)
        print(len(warnings.filters))
        fork()
    fork()
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()
    fork()
    """,
    ),
    "a line of 50 MB in 200 MB": (
        0,
        "success",
        """
    import resource
    line = "abcdefghi " * 5_000_000
    resource.setrlimit(resource.RLIMIT_DATA, (200 << 20,) * 2)
    with runmeter.run(JOB) as run:
        run.log.info(line)
        run.log.info("body: %s", line)
        run.log.info("fetched", body=line)
        run.success(line)
    """,
    ),
    "data that there is no memory to copy": (
        0,
        "success",
        """
    import resource
    page = {"body": "abcdefghi " * 12_000_000}
    resource.setrlimit(resource.RLIMIT_DATA, (200 << 20,) * 2)
    sys.stderr = None  # where runmeter mentions the dead letters
    with runmeter.run(JOB, params=page) as run:
        run.log.info("fetched", page=page)
        run.summary(pages=[page])
    """,
    ),
    "logging that is set up late": (
        0,
        "success",
        """
    import logging, warnings
    runmeter.capture_logging()
    with runmeter.run(JOB):
        logging.getLogger("library").addHandler(logging.NullHandler())
        logging.getLogger("library").warning("unseen")
        logging.getLogger("app").warning("seen")
        logging.basicConfig(level="INFO", format="%(funcName)s %(lineno)d %(message)s")
        logging.info("formatted")
        warnings.warn("old")
    """,
    ),
}
LINES = {"a line of 50 MB in 200 MB": 3, "closing descriptors": 2, "logging that is set up late": 4}


@pytest.mark.parametrize("name", JOBS)
def test_a_job_observes_the_same_bare_and_recorded(host, name):
    returncode, status, code = JOBS[name]
    (stand_in := host.folder / "runmeter.py").write_text(STAND_IN)
    bare = host.python(code, returncode)
    stand_in.unlink()

    recorded = host.python(code, returncode)
    if sys.version_info < (3, 11):  # which cannot take a decorator's frame out of a traceback
        recorded.stderr = re.sub(r'  File ".*/_recording/decorating.py".*\n.*\n', "", recorded.stderr)

    assert (recorded.stdout.decode(), recorded.stderr) == (bare.stdout.decode(), bare.stderr)
    assert host.rows("status") == [(status,)]
    assert name not in LINES or host.rows("count()", "logs") == [(LINES[name],)]


def test_a_summary_reads_an_iterator_whether_or_not_it_is_recorded(host):
    code = """
        def left_by(call):
            rows = iter([{"id": 1}, {"id": 2}])
            call(rows)
            print(len(list(rows)), end="")
        left_by(lambda rows: runmeter.summary(rows=rows))
        with runmeter.run(JOB) as run:
            left_by(lambda rows: run.summary(rows))
            left_by(lambda rows: run.failure(rows=rows))
            left_by(lambda rows: run.success({"rows": rows}))
            left_by(lambda rows: run.log.info("rows", rows=rows))
    """
    assert host.python(code).stdout == host.python(code, DISABLED=1).stdout == b"00002"
    assert host.rows("count()", "changes") == [(6,)]


def test_propagation_can_be_switched_off(host):
    code = """
    with runmeter.run(JOB):
        print(*sorted(changed(before)), os.environ == environment)
        with ThreadPoolExecutor() as pool:
            pool.submit(lambda: runmeter.log.info("unbound"))
            pool.submit(runmeter.bind(lambda: runmeter.log.info("bound")))
    """
    done = host.run([sys.executable, host.script(textwrap.dedent(STATE + code))], PROPAGATE=0)
    assert (done.stdout, done.stderr) == (b"closerange set_wakeup_fd signal True\n", "")
    assert host.rows("message", "logs") == [("bound",)]
