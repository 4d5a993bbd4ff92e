import os
import signal
import subprocess
import sys

import pytest

from tests.support.server import environment, eventually

# Python reveals a SystemExit that no patched function raised only from 3.15.
EXIT_3 = (
    ("failure", "exit code 3") if sys.version_info >= (3, 15) else ("stopped", "the process ended without")
)


@pytest.mark.parametrize(
    ("ending", "returncode", "status", "message"),
    [
        ("run.success('It worked!')", 0, "success", "It worked!"),
        ("run.failure('no rows')", 0, "failure", "no rows"),
        ("int('x')", 1, "failure", "ValueError: invalid literal"),
        ("sys.exit(3)", 3, "failure", "exit code 3"),
        ("exit('no input')", 1, "failure", "no input"),
        ("raise SystemExit(3)", 3, *EXIT_3),
        ("pass", 0, "stopped", "the process ended without"),
    ],
)
def test_the_short_form_reports_how_the_script_ended(host, ending, returncode, status, message):
    host.python(f"run = runmeter.start(JOB)\n{ending}", returncode)
    assert host.rows(f"status, startsWith(message, '{message}')") == [(status, 1)]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("form", ["runmeter.start(JOB)\nif True:", "with runmeter.run(JOB):"])
def test_a_signal_stops_the_run_and_still_kills_the_process(host, number, form):
    process = host.start_python(
        f"os.setsid()\n{form}\n"
        "    with runmeter.step('wait') as step:\n"
        "        step.meter('rows').add(3)\n"
        "        print('ready')\n"
        "        while True: step.log.info('busy'); time.sleep(0.001)",
        EXIT_WAIT=60,
    )
    process.send_signal(number)
    assert process.wait(90) == -number
    assert host.rows("status") == host.rows("status", "steps") == [("stopped",)]
    assert host.rows("count", "meters") == [(3,)]
    assert host.rows("label", "events", "AND kind = 'run_end'") == [(None,)]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_short_form_reports_the_exit_code_of_a_worker(host, method):
    host.python(f"""
        import multiprocessing
        def work():
            runmeter.start(JOB)
            sys.exit(3)
        if __name__ == "__main__":
            multiprocessing.get_context({method!r}).Process(target=work).start()
    """)
    assert host.rows("status, message") == [("failure", "exit code 3")]


@pytest.mark.parametrize(
    ("wait", "typed", "label"),
    [
        ("runmeter.start(JOB); wait()", True, "terminal"),
        ("import asyncio; asyncio.run(runmeter.run(JOB)(wait_async)())", True, "terminal"),
        ("signal.signal(signal.SIGTERM, signal.default_int_handler); runmeter.run(JOB)(wait)()", False, None),
    ],
)
def test_only_ctrl_c_marks_a_run_as_stopped_at_a_terminal(host, wait, typed, label):
    keyboard, terminal = os.openpty()
    script = f"""
        import signal
        os.setsid()
        os.open({os.ttyname(terminal)!r}, os.O_RDWR)
        def wait():
            print("ready")
            while True: time.sleep(0.05)
        async def wait_async():
            print("ready")
            await asyncio.sleep(60)
        {wait}
    """
    with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal, "rb"):
        process = host.start_python(script, EXIT_WAIT=60)
        keys.write(b"\x03") if typed else process.terminate()
        process.wait(90)
    assert host.rows("status, label", "events", "AND kind = 'run_end'") == [("stopped", label)]


def test_sigterm_ends_a_job_that_is_stuck_in_a_library_call(host):
    script = """
        import sqlite3
        with runmeter.run(JOB), sqlite3.connect(":memory:") as db:
            db.create_function("say", 0, lambda: print("ready"))
            db.execute("WITH n(i) AS (SELECT say() UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n")
    """
    process = host.start_python(script, EXIT_WAIT=60)
    eventually(lambda: host.rows("status"))
    process.terminate()
    assert (process.wait(90), host.rows("status")) == (-signal.SIGTERM, [("stopped",)])


def test_a_jobs_own_signal_handler_is_left_in_charge(host):
    host.python("""
        import signal
        signal.signal(signal.SIGTERM, lambda *_: runmeter.log.info("handled"))
        with runmeter.run(JOB):
            signal.raise_signal(signal.SIGTERM)
        assert signal.getsignal(signal.SIGHUP) in (signal.SIG_DFL, signal.SIG_IGN)
    """)
    assert (host.rows("status"), host.rows("message", "logs")) == ([("success",)], [("handled",)])


def test_importing_installs_no_hook(host):
    host.python("""
        import atexit, importlib
        hooks = []
        def note(*_, **__):
            hooks.append(sys._getframe(1).f_globals["__name__"])
        atexit.register = os.register_at_fork = note
        for name in [name for name in sys.modules if name.startswith("runmeter")]:
            del sys.modules[name]
        runmeter = importlib.import_module("runmeter")
        runmeter.task, runmeter.replay, runmeter.LogHandler, runmeter.log.info("outside any run")
        assert not [name for name in hooks if name.startswith("runmeter")], hooks
        assert not runmeter._recording.runs.observers
    """)


@pytest.mark.parametrize(
    "code",
    [
        "atexit.register(lambda: run.success())\nrun = runmeter.start(JOB)",
        "run = runmeter.start(JOB)\natexit.register(run.success)",
    ],
)
def test_the_jobs_exit_handlers_may_end_its_run(host, code):
    assert (host.python(f"import atexit\n{code}").stderr, host.rows("status")) == ("", [("success",)])


def test_a_first_run_may_begin_in_an_exit_handler(host):
    host.python("import atexit\natexit.register(lambda: runmeter.start(JOB).success())")
    host.flush()  # some Pythons start no thread during the exit
    assert host.rows("status") == [("success",)]


def test_four_lines_and_a_dotenv_file_record_a_script(host):
    settings = host.settings | {"PROJECT": "billing", "EXIT_WAIT": 60}
    (host.folder / ".env").write_text(
        "".join(f"RUNMETER_{name}={value}\n" for name, value in settings.items())
    )
    script = host.script("run = runmeter.start(JOB)\nrun.success('It worked!')")
    subprocess.run([sys.executable, script], env=environment(), cwd=host.folder, check=True)
    assert host.rows("project, status, host != '', source") == [("billing", "success", 1, "python")]


def test_a_running_job_publishes_its_meters_and_a_heartbeat(host):
    host.start_python("""
        runmeter._recording.lifetime.HEARTBEAT_S = 1
        runmeter._recording.lifetime.PUBLISH_METERS_S = 0.1
        with runmeter.run(JOB) as run:
            run.meter("rows").add(5)
            print("ready")
            input()
    """)
    eventually(lambda: host.rows("count", "meters"), [(5,)])
    eventually(lambda: host.rows("1", "events", "AND kind = 'heartbeat'"))
    assert host.rows("status") == [("running",)]


def test_the_client_loads_none_of_the_servers_libraries(host):
    host.python("""
        runmeter.start(JOB).success(rows=[{"id": 1}])
        while not runmeter.flush(60):
            time.sleep(0.1)
        assert not {"faust", "chdb", "pyarrow", "pandas", "polars", "numpy"} & set(sys.modules)
    """)
