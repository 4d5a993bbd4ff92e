import csv
import json
import re
import shlex
import subprocess
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner

from runmeter_cli.commands import logs
from runmeter_cli.main import main
from tests.support.server import RUNMETER
from tests.support.trees import log, record, run, step

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def cli(site):
    def cli(*arguments, code=0):
        result = CliRunner().invoke(main, arguments, env=site.env(), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "json" in arguments else result.output

    return cli


def test_show_draws_the_tree_and_names_the_root_cause(site, cli, unique):
    site.send(
        run(
            f"{unique}-top",
            step("load", 0, 9, 1200, status="failure"),
            step("tidy", 9, 10, status="reused"),
            status="failure",
            job="close",
        ),
        run(
            f"{unique}-kid",
            start=1,
            end=3,
            status="failure",
            message="disk full",
            job="kid",
            parent_id=f"{unique}-top",
            parent_step="load",
        ),
    )
    shown = cli("show", f"{unique}-t")
    assert re.search(r"├─ load +✗ failure +9.0 s  read 1,200\n│  └─ kid .* 2.0 s\n└─ tidy +↺ reused\n", shown)
    assert "Root cause: kid: disk full" in shown and "7 of 7 events" in shown
    nodes = cli("show", f"{unique}-t", "--format", "json")
    assert [(node["depth"], node["name"], node["duration_ms"]) for node in nodes] == [
        (0, "close", 10_000), (1, "load", 9000), (2, "kid", 2000), (1, "tidy", None),
    ]  # fmt: skip


def test_a_shortened_id_must_name_one_run(site, cli, unique):
    site.send(
        run(unique, log("exact")),
        run(f"{unique}1"),
        run(f"{unique}2", log("by tool"), source_id=f"pid{unique}"),
    )
    assert "exact" in cli("logs", unique)
    assert "by tool" in cli("logs", f"pid{unique}")
    assert f"{unique}1, {unique}2" in cli("show", unique[:-1], code=1)
    assert "no run has an id that starts with" in cli("show", f"{unique}3", code=1)


def test_a_jobs_name_stands_for_its_newest_run_even_if_an_id_starts_with_it(site, cli, unique):
    short = unique[:7]
    site.send(
        run(f"old{unique}", log("older"), job=short),
        run(f"new{unique}", log("newer"), start=5, job=short),
        run(unique, log("another job"), start=6),
    )
    assert cli("logs", short).endswith("newer\n")


def test_help_lists_every_command_and_a_slip_gets_a_suggestion(cli):
    assert sorted(re.findall(r"^  (\w[\w-]*)  ", cli("--help"), re.MULTILINE)) == main.list_commands(None)
    assert "Did you mean 'logs'?" in cli("log", code=2)


def test_runs_filters_and_prints_numbers_as_numbers(site, cli, unique):
    site.send(
        run(f"{unique}a", job=unique),
        run(f"{unique}b", start=5, job=unique, status="failure", parent_id=f"{unique}a"),
    )
    newest, oldest = cli("runs", "--job", unique, "--format", "json")
    assert (newest["root_id"], oldest["duration_ms"], oldest["parent_id"]) == (f"{unique}a", 10_000, None)
    assert cli("runs", "--job", unique, "--status", "failure", "--format", "json") == [newest]
    assert cli("runs", "--job", unique, "--since", "1h", "--format", "json") == []
    assert "status must be one of" in cli("runs", "--status", "green", code=1)
    assert "is not like 12h" in cli("runs", "--since", "lately", code=2)


def test_logs_come_whole_and_in_order_across_pages(site, cli, unique, monkeypatch):
    monkeypatch.setattr(logs, "PAGE", 4)
    site.send(
        run(
            unique,
            *(
                log(f"line {n}", level="error" if n == 3 else "info", step="a/b" if n < 2 else "ab")
                for n in range(9)
            ),
        )
    )

    def numbers(*options):
        return [int(line["message"][5:]) for line in cli("logs", unique, *options, "--format", "json")]

    assert numbers() == list(range(9))
    assert (numbers("--tail", "2"), numbers("--level", "warning"), numbers("--step", "a")) == (
        [7, 8],
        [3],
        [0, 1],
    )


def test_follow_prints_each_line_once_even_a_late_one_and_ends_with_the_run(site, unique):
    whole = run(unique, log("late", 1), log("first", 2), log("last", 3), heartbeat_s=600)
    start, late, first, *rest = whole.events
    site.send(msgspec.structs.replace(whole, events=[start, first]))
    command = [*RUNMETER, "logs", unique, "--follow"]
    with subprocess.Popen(command, env=site.env(), stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert follower.stdout.readline().endswith("first\n")
            site.send(msgspec.structs.replace(whole, events=[late, first]))
            assert follower.stdout.readline().endswith("late\n")
            site.send(msgspec.structs.replace(whole, events=rest))
            assert [line.split()[-1] for line in follower.stdout] == ["last"]
            assert follower.wait() == 0
        finally:
            follower.kill()


def test_text_cannot_steer_the_terminal_or_a_spreadsheet(site, cli, unique):
    text = f"=1+1 \x1b[2J{unique}"
    site.send(
        run(
            unique,
            step(text, 0, 1),
            log(text),
            record(unique, {"a": text}),
            status="failure",
            message=text,
            job=text,
        )
    )
    for command in (["show", unique], ["logs", unique], ["search", unique], ["runs", "--job", text]):
        assert rf"=1+1 \x1b[2J{unique}" in cli(*command)
    [line] = csv.DictReader(cli("search", unique, "--format", "csv").splitlines())
    assert line["job"].startswith("'=") and line["message"].startswith("'=")


def test_changes_marks_a_run_that_failed(cli):
    changes = cli("changes", "invoice_updates", "id=123", "--format", "json")
    assert [change["run_failed"] for change in changes] == [False, True, False]
    assert cli("changes", "--object", "invoice_updates", "--value", "123").count("failure (!)") == 1
    assert cli("changes", "123") == cli("changes", "--value", "123")


def test_the_examples_in_the_manual_run(cli):
    [slow] = cli("runs", "--job", "extract_orders", "--format", "json")[:1]
    [examples] = re.findall(r"```sh\n(.*?)```", (DOCS / "cli.md").read_text(), re.DOTALL)
    for line in examples.replace("RUN", slow["run_id"][:8]).splitlines():
        output = cli(*shlex.split(line, comments=True)[1:])
        assert output and not str(output).startswith("No "), line
    reasons = {
        row["step"]: row["reason"] for row in cli("explain", slow["run_id"], "--format", "json")[0]["steps"]
    }
    assert (reasons["read orders"], reasons["look up customers"]) == ("more rows", "slower rows")
