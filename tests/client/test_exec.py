import signal
import subprocess
import sys
from functools import partial

import pytest

from tests.support.server import RUNMETER
from tests.support.terminal import Terminal


def wrapped(host, *command, options=()):
    return [*RUNMETER, "exec", "--job", host.job, *options, "--", *command]


def shell(host, script, **more):
    return host.run(wrapped(host, "sh", "-c", script, options=["--record", "all"]), **more)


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


def test_directives_report_steps_meters_and_changes(host):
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


@pytest.mark.parametrize(
    ("arrangement", "lines"),
    [
        ('"$@"', ["note"]),
        ('"$@" >dump', ["note"]),
        ('"$@" >>dump 2>>log', ["note"]),
        ('"$@" >/dev/null', ["note"]),
        ('"$@" 2>&1', ["note", "row"]),
        ('"$@" >log 2>&1', ["note", "row"]),
        ('"$@" >>log 2>&1', ["note", "row"]),
        ('"$@" >/dev/null 2>&1', ["note", "row"]),
    ],
)
def test_stdout_apart_from_stderr_is_data_and_its_marks_still_count(host, arrangement, lines):
    script = "echo ::runmeter step dump; echo row; echo note >&2; echo ::runmeter meter rows 1"
    host.run(["sh", "-c", arrangement, "sh", *wrapped(host, "sh", "-c", script)])
    assert [line for (line,) in host.rows("message", "logs", "ORDER BY 1")] == lines
    assert host.rows("step, label, count", "meters") == [("dump", "rows", 1)]


def test_what_another_job_appends_to_the_same_log_is_not_recorded(host):
    script = "echo mine; echo theirs >>log; echo mine"
    host.run(["sh", "-c", '"$@" >>log 2>&1', "sh", *wrapped(host, "sh", "-c", script)])
    assert host.rows("message", "logs") == [("mine",)] * 2


def test_secrets_that_span_lines_are_masked(host):
    body = [f"MIIEvHIDDEN{number:053d}" for number in range(8)]
    key = ["-----BEGIN RSA PRIVATE KEY-----", *body, "HIDDEN==", "-----END RSA PRIVATE KEY-----"]
    lines = ["before", *key, "between", '{"password":', '  "HIDDEN too",', '"user": "ann"}', *key[:-1]]
    shell(host, "cat >&2; exit 1", input="".join(f"{line}\n" for line in lines).encode())
    assert host.rows("count()", "events", "AND message LIKE '%HIDDEN%'") == [(0,)]
    assert {("before",), ("between",), ('"user": "ann"}',)} < set(host.rows("message", "logs"))


def test_a_command_line_that_masking_cuts_into_still_runs(host):
    words = ["--password", "two HIDDEN words", "credentials={имя=" + "я" * 600 + "}", b"\xff"]
    assert host.run(wrapped(host, "true", *words)).returncode == 0
    [(data,)] = host.rows("data", "events", "AND kind = 'run_start'")
    assert ("--password" in data, "HIDDEN" in data) == (True, False)


def test_the_programs_own_secrets_are_hidden_wherever_they_show(host, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", secret := "it's a HIDDEN one")
    script = 'echo "::runmeter warning $1"; echo "password=$1" >&2; exit 1'
    host.run(wrapped(host, "sh", "-c", script, "sh", secret))
    texts = host.rows("concat(ifNull(message, ''), ifNull(data, ''))", "events")
    assert (sum("***" in text for (text,) in texts), [text for (text,) in texts if "HIDDEN" in text]) == (
        5,
        [],
    )


def test_meters_take_fractions_and_name_what_they_cannot_count(host):
    lines = ["half +0.5"] * 6 + [
        "big 1e+05",
        "net +5",
        "net +-2",
        "below +5",
        "below +-8",
        "odd -8",
        "q 0.25",
    ]
    shell(host, "cat", input="".join(f"::runmeter meter {line}\n" for line in lines).encode())
    assert {("half", 3), ("big", 100_000), ("net", 3)} <= set(host.rows("label, count", "meters"))
    warnings = " ".join(line for (line,) in host.rows("message", "logs", "AND level = 'warning'"))
    assert [name for name in ("half", "big", "net", "below", "odd", "'q'") if name in warnings] == [
        "below",
        "odd",
        "'q'",
    ]


@pytest.mark.parametrize(
    ("wrapper", "keys", "label"),
    [([], b"\x03", "terminal"), ([], None, ""), (["timeout", "-s", "INT", "60"], None, "")],
    ids=["keyboard", "kill", "timeout"],
)
def test_only_a_stop_from_the_keyboard_is_labelled(host, wrapper, keys, label):
    command = [*wrapper, *wrapped(host, "sh", "-c", "echo ready; exec sleep 60")]
    with Terminal(partial(host.start, settings={"EXIT_WAIT": 60}), command) as terminal:
        terminal.expect(b"ready")
        if keys:
            terminal.type(keys)
        else:  # SIGALRM tells `timeout` that its time is up
            terminal.process.send_signal(signal.SIGALRM if wrapper else signal.SIGINT)
        terminal.end()
    assert host.rows("status, ifNull(label, '')", "events", "AND kind = 'run_end'") == [("stopped", label)]
    assert host.rows("message", "logs") == [("ready",)]
