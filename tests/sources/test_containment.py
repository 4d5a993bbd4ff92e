"""Whatever goes wrong for one row costs that row alone."""

import json
import os
import random
import sqlite3
from contextlib import closing

import pytest

from runmeter_common.senders import DeliveryError
from runmeter_common.settings import Settings
from runmeter_schemas.arrival import Arrival
from runmeter_schemas.events import DeadLetter
from runmeter_sources.importing import sending
from runmeter_sources.importing.follow import FileFollower
from runmeter_sources.importing.inputs import read_all
from runmeter_sources.importing.session import Options
from runmeter_sources.parsing import cells, json_values, reader, timestamps, translation
from runmeter_sources.raw import translate
from runmeter_sources.talend import source as talend_source
from runmeter_sources.talend.rows import LOGS
from tests.sources import test_talend
from tests.sources.support import (
    Collected,
    facts,
    hop_text,
    job_log,
    journal_entry,
    json_lines,
    lineage,
    lines,
    log,
    pipeline_row,
    run_import,
)


def talend(form):
    return "talend", lambda said: form(
        LOGS, [log(one, moment=f"2026-03-14 02:00:0{n}") for n, one in enumerate(said)]
    )


def hop_rows(said):
    rows = (
        pipeline_row(second=n, pipelineLogChannelId=str(n), pipelineLogging=hop_text((n, f"orders - {one}")))
        for n, one in enumerate(said)
    )
    return json_lines(*rows)


# Each makes a row of each text, in seconds 0, 1 and so on.
FORMS = {
    "built-in": talend(lambda _, table: lines(*table)),
    **{
        name: talend(test_talend.FORMS[name])
        for name in ("console", "vertical", "csv, reordered", "sql dump")
    },
    "hop rows": ("hop", hop_rows),
    "hop console": ("hop", lambda said: hop_text(*((n, f"orders - {one}") for n, one in enumerate(said)))),
    "redcap": (
        "redcap",
        lambda said: json_lines(
            *(
                job_log(one, script_run_time="2026-03-14 01:59:59", log_date=f"2026-03-14 02:00:0{n}")
                for n, one in enumerate(said)
            )
        ),
    ),
    "openlineage": (
        "openlineage",
        lambda said: json_lines(
            *(lineage("FAIL", n, facets={"errorMessage": {"message": one}}) for n, one in enumerate(said))
        ),
    ),
    "journal": (
        "openwferu",
        lambda said: "".join(
            journal_entry("error", n, "sequence", "0.0", ":apply", "{}", "''", one)
            for n, one in enumerate(said)
        ),
    ),
}
STAGES = {
    "reading its time": (timestamps.TimestampParser, "read"),
    "masking": (cells, "mask"),
    "encoding": (translation, "encode"),
}


def fail_on(monkeypatch, owner, name, *signs):
    working = getattr(owner, name)

    def failing(*arguments):
        if any(sign in str(arguments) for sign in signs):
            raise RuntimeError("a fault")
        return working(*arguments)

    monkeypatch.setattr(owner, name, failing)


def logged(messages):
    return [event.message for message in messages for event in message.events if event.kind == "log"]


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("form", FORMS)
def test_a_stage_that_raises_for_one_row_costs_that_row(monkeypatch, tmp_path, form, stage):
    source, text_of = FORMS[form]
    said = [f"row{n}" for n in range(6)]
    chosen = random.Random(form + stage).randrange(6)
    (path := tmp_path / "input").write_text(text_of(said))
    fail_on(monkeypatch, *STAGES[stage], f":00:0{chosen}" if "time" in stage else said[chosen])

    imported = Collected(path)
    followed = Collected()
    followed.options.settings = Settings({"HOME": str(tmp_path)})
    os.utime(path, (0, 0))  # so that nothing more is waited for
    FileFollower(followed, path).poll()
    posted = translate(source, path.read_bytes(), Arrival(str(path), "", 0, "UTC"))
    by_http = [[one for one in posted if isinstance(one, DeadLetter) is wanted] for wanted in (False, True)]
    for messages, refusals in *((one.messages, one.refusals) for one in (imported, followed)), by_http:
        assert sorted(logged(messages)) == said[:chosen] + said[chosen + 1 :]
        ((origin, reason, payload),) = [(one.origin, one.reason, one.payload) for one in refusals]
        assert origin.startswith(f"{path}, line ")
        assert ("RuntimeError: a fault" in reason, said[chosen].encode() in payload) == (True, True)


def test_a_fault_in_parsing_costs_the_row_and_one_in_a_file_that_file(monkeypatch, tmp_path):
    (tmp_path / "a").write_text(lines(log("unlucky")))
    (tmp_path / "b").write_text(json_lines(job_log("first"), job_log("second", duration=7), job_log("third")))
    fail_on(monkeypatch, talend_source, "separator_of", "unlucky")
    fail_on(monkeypatch, json_values.RowTranslator, "translate", "second")
    session = Collected(tmp_path)
    assert session.tally.failed == [f"{tmp_path / 'a'}: runmeter failed to read this: RuntimeError: a fault"]
    assert (logged(session.messages), [one.origin[-6:] for one in session.refusals]) == (
        ["first", "third"],
        ["line 2"],
    )


@pytest.mark.parametrize("form", ["built-in", "redcap"])
def test_a_row_beyond_the_limit_costs_that_row(monkeypatch, form):
    for module in reader, json_values:
        monkeypatch.setattr(module, "MAX_RECORD_CHARS", 1000)
    text = FORMS[form][1](["first", "x" * 5000, "last"])
    events, refused = facts(text, range(0, len(text), 100))
    assert (sum("'log'" in event for _, event in events), refused) == (2, ["input, line 2"])


def test_a_table_with_bytes_that_are_no_text(store):
    with closing(sqlite3.connect(path := store.folder / "talend.db")) as database, database:
        database.execute(f"CREATE TABLE logs ({', '.join(LOGS)})")
        database.executemany(f"INSERT INTO logs VALUES ({', '.join('?' * 12)})", [log("bad"), log("good")])
        database.execute("UPDATE logs SET message = CAST(x'cef8' AS TEXT) WHERE message = 'bad'")
    assert store.load(path, refused=1)[0][0] == "table logs, row 1"
    assert store.rows("SELECT message FROM logs") == [("good",)]


class Flaky:
    """A destination that fails as it is told, and then takes everything."""

    def __init__(self, *failures):
        self.failures, self.payloads, self.refusals = list(failures), [], []

    def send(self, parcels):
        if self.failures:
            raise self.failures.pop()
        self.payloads += [parcel.payload for parcel in parcels]
        return []

    def send_dead_letters(self, refusals):
        self.refusals += refusals


def ship(monkeypatch, tmp_path, sender):
    monkeypatch.setattr(sending.senders, "connect", lambda *_: sender)
    monkeypatch.setattr("time.sleep", lambda _: None)
    (path := tmp_path / "input").write_text(lines(log("first"), log("second"), log("third")))
    read_all(sending.SendingSession(Options(Settings({}), "UTC"), lambda _: None), [str(path)])
    return [event["message"] for payload in sender.payloads for event in json.loads(payload)["events"]]


def test_only_a_passing_failure_is_retried_and_it_makes_no_dead_letter(monkeypatch, tmp_path):
    busy = Flaky(*[DeliveryError("busy", 503, brief=True)] * 3)
    assert (ship(monkeypatch, tmp_path, busy), busy.refusals) == (["first", "second", "third"], [])
    closed = Flaky(DeliveryError("wrong token", 401))
    with pytest.raises(DeliveryError, match="wrong token"):
        ship(monkeypatch, tmp_path, closed)
    assert (closed.payloads, closed.refusals) == ([], [])


def test_an_event_that_fails_on_its_way_out_costs_that_event(monkeypatch, tmp_path):
    fail_on(monkeypatch, sending, "encode_within_limit", "second")
    assert ship(monkeypatch, tmp_path, sender := Flaky()) == ["first", "third"]
    assert [b"second" in one.payload for one in sender.refusals] == [True]


def any_text(chance):
    planes = (0x20, 0x7E), (0, 0xFF), (0x400, 0x4FF), (0xD800, 0xDFFF), (0, 0x10FFFF)
    letters = "".join(chr(chance.randint(*chance.choice(planes))) for _ in range(chance.randint(1, 40)))
    opening = chance.choice(["", "token={", "password='", "://a:", '{"rows":[{"k":"'])
    return opening + letters * chance.choice([1] * 8 + [40, 8000])


def any_time(chance):
    year = chance.choice([1, 1969, 1970, 2200, 9999, *[chance.randint(1971, 2199)] * 15])
    return f"{year:04}-{chance.randint(1, 12):02}-{chance.randint(1, 29):02} {chance.randint(0, 23):02}:30:00"


def test_any_text_size_and_time_is_stored_or_kept_as_a_dead_letter(server, tmp_path, unique):
    chance = random.Random(12)
    makers = [
        lambda job, said, at: dict(
            zip(LOGS, log(said, moment=at, job=job, origin=any_text(chance)), strict=True)
        ),
        lambda job, said, at: job_log(said, script_name=job, script_run_time=at, log_date=at),
        lambda job, said, at: job_log(
            {said: [{said: said}]}, script_name=job, script_run_time=at, log_date=at
        ),
        lambda job, said, at: pipeline_row(
            pipelineName=job, pipelineLogChannelId=job, loggingDate=at, transformName=said
        ),
        lambda job, said, at: lineage(
            "FAIL", run=job, job=job, facets={"errorMessage": {"message": said}}, eventTime=at
        ),
    ]
    rows = []
    for number in range(0, 120, 2):
        make = chance.choice(makers)
        rows.append(make(f"{unique}-{number}", any_text(chance), any_time(chance)))
        rows.append(job_log("token={" + "é" * 300 + "}", script_name=f"{unique}-{number + 1}"))
    (path := tmp_path / "rows.jsonl").write_text(json_lines(*rows))
    done = run_import(server, path, "--timezone", "Pacific/Kiritimati", check=False)
    stored = {
        int(job.rpartition("-")[2])
        for (job,) in server.rows(f"SELECT job FROM runs WHERE job LIKE '{unique}-%'")
    }
    letters = server.rows(f"SELECT origin, reason FROM dead_letters WHERE origin LIKE '{path}, line %'")
    refused = {int(origin.rpartition(" ")[2]) - 1 for origin, _ in letters}
    assert done.stdout.startswith(f"120 rows read, {len(stored)} accepted, {len(refused)} refused.")
    assert stored == set(range(120)) - refused
    assert letters
    assert [reason for _, reason in letters if "year" not in reason and "date and time" not in reason] == []
