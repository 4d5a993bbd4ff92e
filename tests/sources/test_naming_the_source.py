"""`import --source` settles what guessing cannot."""

import pytest
from click.testing import CliRunner

from runmeter_cli.commands.import_ import command
from runmeter_sources.registry import SOURCES
from runmeter_sources.talend.rows import LOGS
from tests.sources.support import Collected, hop_text, job_log, journal_entry, json_lines, lines, log


@pytest.fixture
def read(tmp_path):
    def read(text, source=None):
        (path := tmp_path / "input").write_text(text)
        session = Collected(path, source=source)
        problems = session.tally.failed + [letter.reason for letter in session.refusals]
        return {message.run.source for message in session.messages}, problems

    return read


def test_a_row_that_fits_two_tools_is_refused_until_one_is_named(read):
    text = json_lines(job_log() | dict(zip(LOGS, log("late"), strict=True)))
    assert read(text) == (set(), ["its fields fit both Talend and REDCap Custodian: name one with --source"])
    assert [read(text, name) for name in ("talend", "redcap")] == [({"talend"}, []), ({"redcap"}, [])]


def test_it_overrules_the_first_line_of_a_console_that_two_tools_share(read):
    text = hop_text((0, "orders - starting the job")) + lines(log("late"), separator="|")
    assert (read(text), read(text, "talend")) == (({"hop"}, []), ({"talend"}, []))


def test_a_named_journal_may_follow_other_text(read):
    text = "The journal of the stuck process:\n" + journal_entry("apply", 0, "sequence", "0.0")
    assert (read(text)[0], read(text, "openwferu")) == (set(), ({"openwferu"}, []))


def test_what_is_not_the_named_tools_is_refused_with_the_cause(read):
    sources, (problem,) = read(json_lines(job_log(), dict(zip(LOGS, log("late"), strict=True))), "redcap")
    assert (sources, problem.startswith("a row of REDCap Custodian needs log_date")) == ({"redcap"}, True)
    sources, (problem,) = read(lines(log("late")), "hop")
    assert (sources, problem.endswith("it is in none of the forms of Apache Hop")) == (set(), True)


def test_a_dead_letter_keeps_no_metadata_of_hop_whichever_tool_is_named(tmp_path):
    (path := tmp_path / "input").write_text(json_lines(job_log(), {"metadataJson": "every connection"}))
    (letter,) = Collected(path, source="redcap").refusals
    assert b"every connection" not in letter.payload


def test_the_command_names_the_option_and_every_tool(monkeypatch, tmp_path):
    monkeypatch.setenv("RUNMETER_HOME", str(tmp_path))
    (path := tmp_path / "notes.txt").write_text("nothing to do with logs")

    def run(*arguments):
        done = CliRunner().invoke(command, [*arguments, str(path)])
        return done.exit_code, " ".join(done.output.split())

    assert all(name in run("--help")[1] and tool.title in run("--help")[1] for name, tool in SOURCES.items())
    code, said = run()
    assert (code, f"--source with one of {', '.join(SOURCES)}" in said) == (1, True)
    assert "none of the forms of Talend" in run("--source", "talend")[1]
    assert run("--source", "kettle")[0] == 2
