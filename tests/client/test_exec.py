import os
import pty
import signal
import subprocess
import sys
import termios

import pytest

from tests.support.server import RUNMETER, eventually


def wrapped(host, *command, options=()):
    return [*RUNMETER, "exec", "--job", host.job, *options, "--", *command]


def shell(host, script, **more):
    return host.run(wrapped(host, "sh", "-c", script), **more)


def test_input_output_and_exit_code_pass_through(host):
    data = b"one\r\n\xff\x1b[31mtwo\x1b[0m\n10%\r100%\nno newline"
    done = shell(host, "cat; echo oops >&2; exit 3", input=data)
    assert (done.stdout, done.stderr, done.returncode) == (data, "oops\n", 3)
    assert host.rows("source, status, message, errors") == [("exec", "failure", "exit code 3: oops", 1)]
    lines = {line for (line,) in host.rows("message", "logs", "AND level = 'info'")}
    assert lines == {"one", "\ufffdtwo", "100%", "no newline", "oops"}


def test_binary_output_passes_through_unrecorded(host):
    data = bytes(range(256)) * 4000
    assert shell(host, "cat", input=data).stdout == data
    assert host.rows("countIf(message LIKE '%binary output%')", "logs") == [(1,)]


def test_marked_lines_report_steps_meters_and_changes(host):
    lines = [
        "step extract",
        "meter read 10",
        "meter read 8",
        "meter 'valid rows' +2 read",
        "meter 'valid rows' +2",
        "meter read many",
        "step load/a",
        "end failure",
        "step load/b",
        'summary invoices [{"id": 1}, {"id": 2}]',
        "error it broke",
    ]
    shell(host, "cat", input="".join(f"::runmeter {line}\n" for line in lines).encode())
    assert host.rows("step, status, executions", "steps", "ORDER BY 1") == [
        ("extract", "success", 1),
        ("load", "success", 1),
        ("load/a", "failure", 1),
        ("load/b", "success", 1),
    ]
    assert host.rows("label, count, ratio", "meters", "ORDER BY 1") == [
        ("read", 8, None),
        ("valid rows", 4, 0.5),
    ]
    assert host.rows("count()", "changes") == [(2,)]
    assert host.rows("status, errors, warnings") == [("success", 1, 1)]


@pytest.mark.parametrize(
    ("trap", "number", "returncode", "status"),
    [
        ("", signal.SIGTERM, -signal.SIGTERM, "stopped"),
        ("trap 'exit 7' INT;", signal.SIGINT, 7, "stopped"),
        ("trap 'exit 0' USR1;", signal.SIGUSR1, 0, "success"),
    ],
)
def test_signals_reach_the_program(host, trap, number, returncode, status):
    command = wrapped(host, "sh", "-c", f"{trap} echo ready; while :; do sleep 0.05; done")
    process = host.start(command, {"EXIT_WAIT": 60})
    assert process.stdout.readline() == b"ready\n"
    process.send_signal(number)
    assert (process.wait(90), host.rows("status")) == (returncode, [(status,)])


def test_a_crash_is_a_failure_by_the_same_signal(host):
    assert shell(host, "kill -9 $$").returncode == -9
    assert host.rows("status, message") == [("failure", "killed by SIGKILL")]


def test_a_missing_program_fails_as_it_would_in_a_shell(host):
    done = host.run(wrapped(host, "no-such-program", "--password", "hunter2"))
    assert (done.returncode, "cannot run no-such-program" in done.stderr) == (127, True)
    assert host.rows("status") == [("failure",)]
    assert host.rows("count()", "events", "AND data LIKE '%--password%' AND data NOT LIKE '%hunter%'") == [
        (1,)
    ]


def test_a_script_that_uses_runmeter_is_a_child_run(host):
    host.run(wrapped(host, sys.executable, host.script("runmeter.start(JOB + 'child').success()")))
    (parent, none), (_, of_child) = host.rows("run_id, parent_id", rest="ORDER BY job")
    assert (none, of_child) == (None, parent)


def test_a_closed_reader_stops_the_program_as_usual(host):
    # The embedded engine blocks this signal in a process that has used it, and children inherit that.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPIPE])
    process = host.start(wrapped(host, "yes", "y" * 999))
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(90) == -signal.SIGPIPE


def test_what_the_program_leaves_running_is_neither_awaited_nor_cut_off(host):
    script = "(while [ ! -e go ]; do sleep 0.05; done; echo late) & echo early >&2"
    process = host.start(wrapped(host, "sh", "-c", script), stderr=subprocess.STDOUT)
    try:
        assert process.wait(90) == 0
    finally:
        (host.folder / "go").touch()
    assert process.stdout.read().endswith(b"late\n")


def test_streams_sent_to_one_place_keep_their_order(host):
    script = "for n in $(seq 200); do echo $n; echo $n >&2; done"
    process = host.start(wrapped(host, "sh", "-c", script), {"EXIT_WAIT": 60}, stderr=subprocess.STDOUT)
    assert list(map(int, process.stdout)) == sorted([*range(1, 201)] * 2)


def test_data_on_stdout_can_be_left_out(host):
    done = host.run(wrapped(host, "sh", "-c", "echo data; echo note >&2", options=["--record", "stderr"]))
    assert (done.stdout, host.rows("message", "logs")) == (b"data\n", [("note",)])


def test_at_a_terminal_the_program_has_one_and_gets_ctrl_c_once(host):
    script = host.script("""
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        print("terminal", os.get_terminal_size().columns, flush=True)
        signal.sigwait([signal.SIGINT])
        print("again", signal.sigtimedwait([signal.SIGINT], 0.3))
    """)
    keyboard, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 123))
    login = [sys.executable, "-c", "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"]
    process = host.start([*login, *wrapped(host, sys.executable, script)], {"EXIT_WAIT": 60}, stdin=terminal)
    try:
        eventually(lambda: host.rows("message", "logs"), [("terminal 123",)])
        os.write(keyboard, b"\x03")
        assert process.wait(90) == 0
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert host.rows("message", "logs", "ORDER BY ts") == [("terminal 123",), ("again None",)]
