"""runmeter.toml, and the examples in its documentation."""

import re
from datetime import timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner

from runmeter_cli.main import main
from runmeter_common.settings import SettingError, Settings
from runmeter_watch.runs import Job
from runmeter_watch.setup import load_setup

DOCS = Path(__file__).parents[2] / "docs"
JOB = '[[jobs]]\nname = "load"\n'


def load(home, text, **settings):
    (home / "runmeter.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_setup(Settings({"HOME": str(home), **settings}))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("lag_limit = ", "line 1|end of document"),
        ("é".encode("utf-16"), "utf-8"),
        ("lag = 5", "lag is not a known key; allowed: url, timezone, lag_limit"),
        ('lag_limit = "soon"', 'lag_limit must be a duration .* such as "45s"'),
        ('timezone = "Mars/Olympus"', "timezone must be a time zone"),
        ('timezone = "../../etc"', "timezone must be a time zone"),
        ('timezone = "/hunter2"', "timezone must be a time zone"),
        ('lag_limit = "53w"', "lag_limit must be a duration"),
        ('[notify.a]\nurl = "json://x"\nkinds = "hunter2"', "notify.a.kinds must be chosen from"),
        ('[subscriptions.a]\nwebhook = "http://x"\nheaders = "hunter2"', "headers must be a table"),
        ('url = "runs.example.com"', "url must be the dashboard's address"),
        ('[jobs.load]\ngrace = "1m"', r"jobs must be tables, each headed \[\[jobs\]\]"),
        ('[[jobs]]\ngrace = "1m"', r"jobs\[1\].name is required"),
        (
            JOB + 'shedule = "* * * * *"',
            r"jobs\['load'\].shedule is not a known key; allowed: name, .*schedule",
        ),
        (JOB + 'schedule = "61 2 * * *"', r"schedule must be a cron schedule.*\(bad minute\)"),
        (JOB + 'schedule = "0 0 2 * * ?"', "it needs five fields"),
        (JOB + 'schedule = "0 0 30 2 *"', "bad day-of-month"),
        ('[[jobs]]\nname = "load*"\nschedule = "0 2 * * *"', "must name one job"),
        (JOB + 'time_limit = "0s"', "time_limit must be a duration"),
        (JOB + 'mute = "yes"', "mute must be true or false"),
        (JOB + 'balances = ["read = written +"]', 'balances must be like "read = written'),
        (JOB + 'balances = ["a = b = c"]', "balances must be like"),
        (JOB + "tolerance = 0.01", "tolerance must be a percentage"),
        ('[notify]\nurl = "json://x"', "notify.url must be a table, with the keys"),
        ('[[notify]]\nurl = "json://x"', r"each headed \[notify.NAME\]"),
        ('[notify.a]\nurl = "slak://hunter2"', "notify.a.url must be an Apprise URL"),
        (
            '[notify.a]\nurl = "json://${UNSET_NAME}"',
            "notify.a.url needs the environment variable UNSET_NAME",
        ),
        ('[notify.a]\nurl = "json://x"\nkinds = ["late"]', "notify.a.kinds must be chosen from failed, lost"),
        ("[subscriptions.a]", "subscriptions.a must have exactly one of kafka, database, file, webhook"),
        ('[subscriptions.a]\nfile = "a"\nwebhook = "http://x"', "exactly one of"),
        ('[subscriptions.a]\nfile = "a"\nat = ["finish"]', "at must be chosen from start, end"),
        ('[subscriptions.a]\nkafka = "runmeter.events"', "a topic that runmeter does not read"),
        ('[subscriptions.a]\nkafka = "runs"', "subscriptions.a.kafka needs Kafka"),
        ('[subscriptions.a]\nwebhook = "ftp://me:hunter2@x"', "webhook must be a URL that starts with http"),
        ('[subscriptions.a]\nwebhook = "http://x"\nheaders = { a = "hunter2\\nb" }', "headers must be names"),
        ('[subscriptions.a]\ndatabase = "hunter2"', "database must be a SQLAlchemy URL"),
        ('[subscriptions.a]\ndatabase = "oracle://me:hunter2@x"', "needs a driver that is not installed"),
        ('[subscriptions.a]\nfunction = "nowhere.py:f"', "function could not be loaded: FileNotFoundError"),
        ('[subscriptions.a]\nfunction = "json:nothing"', "json has none called nothing"),
    ],
)
def test_a_bad_file_is_refused_with_the_key_and_what_is_allowed(tmp_path, text, complaint, logged):
    with pytest.raises(SettingError, match=f"runmeter.toml: .*({complaint})") as raised:
        load(tmp_path, text)
    assert "hunter2" not in str(raised.value) + logged.getvalue()


def test_later_entries_win_key_by_key_in_a_file_saved_on_windows(tmp_path):
    text = (
        '\ufeff[[jobs]]\nname = "*"\ntime_limit = "1H 30M"\ngrace = "1m"\n'
        + JOB
        + 'grace = "2m"\nproject = "a"'
    )
    jobs = load(tmp_path, text.replace("\n", "\r\n")).config.jobs
    assert jobs[Job("a", "load")].time_limit == timedelta(minutes=90)
    assert [jobs[Job(project, "load")].grace.seconds for project in ("a", "b", None)] == [120, 60, 60]


def test_durations_are_those_of_the_commands(tmp_path):
    assert load(tmp_path, 'history_after = "2w"').config.history_after == timedelta(days=14)


def test_with_kafka_runs_are_published_unless_that_is_turned_off(tmp_path):
    assert list(load(tmp_path, "").destinations) == []
    assert list(load(tmp_path, "", KAFKA="127.0.0.1:1").destinations) == ["subscriptions.runs"]
    assert (
        list(load(tmp_path, "[subscriptions.runs]\nenabled = false", KAFKA="127.0.0.1:1").destinations) == []
    )


@pytest.mark.parametrize("page", ["alerts.md", "subscriptions.md"])
def test_the_examples_in_the_docs_are_valid(tmp_path, page):
    text = (DOCS / page).read_text()
    (tmp_path / "hooks.py").write_text("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)))
    variables = dict.fromkeys(re.findall(r"\$\{(\w+)\}", text), "secret") | {
        "SLACK_WEBHOOK": "https://hooks.slack.com/services/T1/B2/c3",
        "RUNMETER_HOME": str(tmp_path),
    }
    examples = re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "runmeter.toml").write_text(example)
        checked = CliRunner().invoke(main, ["watch", "check"], env=variables)
        assert (checked.exit_code, "runmeter.toml is valid" in checked.output) == (0, True), checked.output
