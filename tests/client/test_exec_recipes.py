"""The shell and R recipes of the manual report how a job ends, and let it end as it would."""

import os
import signal

import pytest

from tests.client.test_docs import examples
from tests.support.terminal import Terminal

ENDING = ("status, ifNull(label, '')", "events", "AND kind = 'run_end'")


def shell_recipe(host, work):
    return examples("any-language.md", "sh")[1].replace("backup", host.job) + work


def r_script(host, name, code):
    (host.folder / name).write_text(code)
    return ["Rscript", name]


def r_recipe(host, work):
    [recipe] = examples("any-language.md", "r")
    definition = recipe.partition('\nwith_run("')[0]
    return r_script(host, "job.R", f'{definition}\nwith_run("{host.job}", function(report) {{ {work} }})')


@pytest.mark.parametrize("shell", ["bash", "dash"])
@pytest.mark.parametrize(
    ("number", "send", "work"),
    [
        (signal.SIGTERM, os.killpg, "sh -c 'echo ready; exec sleep 60'"),
        (signal.SIGINT, os.killpg, "sh -c 'echo ready; exec sleep 60'"),
        (signal.SIGHUP, os.kill, "echo ready; while :; do sleep 0.02; done"),
    ],
)
def test_the_shell_recipe_reports_a_signal_and_dies_of_it(host, shell, number, send, work):
    process = host.start([shell, "-euc", shell_recipe(host, work)], start_new_session=True)
    assert process.stdout.readline() == b"ready\n"
    send(process.pid, number)
    assert (process.wait(50), host.rows(*ENDING)) == (-number, [("stopped", "")])


def test_the_shell_recipe_reports_from_subshells(host):
    line = """(report '"kind": "log", "message": "one"')\n"""
    host.run(["sh", "-c", shell_recipe(host, line * 2)])
    assert (host.rows("message", "logs"), host.rows("status")) == ([("one",)] * 2, [("success",)])


@pytest.mark.parametrize("language", ["shell", "R"])
def test_ctrl_c_is_a_stop_at_a_terminal(host, language):
    if language == "R":
        command = r_recipe(host, "cat('ready\\n'); Sys.sleep(60)")
    else:
        command = ["sh", "-c", shell_recipe(host, "sh -c 'echo ready; exec sleep 60'")]
    with Terminal(host.start, command) as terminal:
        terminal.expect(b"ready")
        terminal.type(b"\x03")
        assert terminal.end()[0] != 0
    assert host.rows(*ENDING) == [("stopped", "terminal")]


@pytest.mark.parametrize(
    ("work", "status", "warnings"),
    [
        ("base::quit(status = 3)", "failure", 0),
        ("try(stop('handled'), silent = TRUE); warning('late'); q('no')", "success", 1),
        ("tools::pskill(Sys.getpid(), tools::SIGINT); Sys.sleep(60)", "stopped", 0),
    ],
)
def test_the_r_recipe_ends_as_the_job_would(host, work, status, warnings):
    bare = host.run(r_script(host, "bare.R", f"work <- function(report) {{ {work} }}; work(report)"))
    recorded = host.run(r_recipe(host, work))

    assert (recorded.returncode, recorded.stdout, recorded.stderr) == (
        bare.returncode,
        bare.stdout,
        bare.stderr,
    )
    assert (host.rows(*ENDING), host.rows("warnings")) == ([(status, "")], [(warnings,)])
