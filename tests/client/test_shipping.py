"""Between the spool and the server, a bad event costs only itself and an outage costs nothing."""

import json
import time
import uuid
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runmeter._delivery import kept_letters, packing, segments
from runmeter._delivery.shipper import Shipper
from runmeter._delivery.spool import Spool
from runmeter._recording.emitter import Emitter
from runmeter_cli import spools
from runmeter_common.senders import DeliveryError
from runmeter_common.settings import Settings
from runmeter_schemas.dead_letters import sanitize_dead_letter
from runmeter_schemas.events import DeadLetter, Event, RunHeader
from runmeter_schemas.limits import MAX_MESSAGE_BYTES, MAX_TS, MIN_TS
from tests.support.server import RUNMETER

NOW = time.time_ns() // 1000
COUNTS = "status, events_received, events_expected"
FORMATS = st.sampled_from(["json", "avro"])
PIECES = st.text(st.characters(), max_size=8) | st.sampled_from(
    ["credentials={", "имя=Иван ", "password=", "://u:p@", "\n0 ", '"', "\\", "\0", "\udc80", "😀"]
)
TEXTS = st.builds(
    lambda first, rest, times: first + "".join(rest) * times,
    PIECES,
    st.lists(PIECES, max_size=3),
    st.sampled_from([1, 1, 1, 70, 20_000]),
)
TIMES = st.just(NOW) | st.integers(MIN_TS, MAX_TS - 1) | st.integers(-(2**63), 2**63 - 1)


class Job:
    """One run, recorded in this process. Nothing is sent until `ship` or `flush`."""

    def __init__(self, home, server, url=None, format="json"):
        self.server, self.id = server, uuid.uuid4().hex
        self.settings = Settings(
            {"HOME": str(home), "URL": url or server.url, "TOKEN": server.token("send"), "FORMAT": format}
        )
        self.folder = segments.folder_for(self.settings)
        self.spool = Spool(self.folder, self.settings.destination)
        self.emitter = Emitter(RunHeader(self.id, self.id), self.spool)
        self.emitter.emit(Event(0, NOW, "run_start"))

    def log(self, text, ts=NOW):
        self.emitter.emit(Event(0, ts, "log", level="info", message=text))

    def fail(self, message="failed"):
        self.emitter.closing = True
        self.emitter.emit(Event(0, NOW, "run_end", status="failure", message=message))
        self.spool.seal()

    def ship(self):
        """As the job itself does."""
        assert Shipper(self.settings, self.spool, self.folder).drain(time.monotonic(), 90)

    def flush(self):
        """As a later process does."""
        spools.empty(self.settings)

    def counts(self):
        assert segments.listing(self.folder) == []
        return self.server.rows(f"SELECT {COUNTS} FROM runs WHERE run_id = '{self.id}'")

    def dead_letters(self):
        mine = f"position(origin || r.payload, '{self.id}') OR position(origin, '{self.folder}')"
        return [
            reason for (reason,) in self.server.rows(f"SELECT reason FROM refusals AS r FINAL WHERE {mine}")
        ]


@pytest.fixture
def job(tmp_path, server, proxy):
    return Job(tmp_path, server, proxy.url)


@settings(max_examples=15)
@given(st.lists(st.tuples(TEXTS, TIMES), min_size=3, max_size=12), FORMATS, st.booleans())
def test_any_text_size_and_time_costs_at_most_its_own_event(tmp_path_factory, server, lines, format, own):
    job = Job(tmp_path_factory.mktemp("home"), server, format=format)
    for text, ts in lines:
        job.log(text, ts)
    job.fail()

    job.ship() if own else job.flush()

    out_of_range = sum(not MIN_TS <= ts < MAX_TS for _, ts in lines)
    assert job.counts() == [("failure", len(lines) + 2 - out_of_range, len(lines) + 2)]
    assert len(job.dead_letters()) == out_of_range


@settings(max_examples=12)
@given(
    st.integers(0, 39),
    st.sampled_from(["suspect_positions", "mask_event", "_check_json", "encode_within_limit"]),
    st.sampled_from([RuntimeError, UnicodeError, OSError, RecursionError]),
    st.booleans(),
)
def test_a_stage_that_raises_for_one_event_costs_that_event(
    tmp_path_factory, server, chosen, stage, kind, own
):
    format = "avro" if stage == "encode_within_limit" else "json"
    job, working = Job(tmp_path_factory.mktemp("home"), server, format=format), getattr(packing, stage)
    for number in range(40):
        job.log("cursed password=hunter2" if number == chosen else "sound password=hunter2")
    job.fail()

    def sabotaged(*arguments):
        if "cursed" in repr(arguments):
            raise kind("sabotage")
        return working(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, stage, sabotaged)
        job.ship() if own else job.flush()

    assert job.counts() == [("failure", 41, 42)]
    assert job.dead_letters() == [f"could not be masked and encoded: {kind.__name__}: sabotage"]
    assert server.rows(
        f"SELECT count() FROM refusals WHERE origin LIKE '%{job.folder}%' AND payload LIKE '%hunter2%'"
    ) == [(0,)]


def test_a_spool_that_an_earlier_release_jammed_drains(job):
    event = {"seq": 1, "ts": NOW, "kind": "log", "level": "info", "message": "credentials={" + "имя=Ив " * 99}
    job.fail()
    [segment] = segments.listing(job.folder)
    tag = segment.read_bytes()[1:].split()[0]
    with segment.open("ab") as file:
        file.write(b"%b %b\n" % (tag, json.dumps(event | {"seq": 2}, ensure_ascii=False).encode()))
    job.flush()
    assert job.server.rows(
        f"SELECT count() FROM logs WHERE run_id = '{job.id}' AND message LIKE 'cred%'"
    ) == [(1,)]
    assert (job.dead_letters(), segments.listing(job.folder)) == ([], [])


@pytest.mark.parametrize("format", ["json", "avro"])
@pytest.mark.parametrize("status", [400, 403, 413])
def test_an_event_that_is_refused_for_good_becomes_a_dead_letter(tmp_path, server, proxy, status, format):
    job = Job(tmp_path, server, proxy.url, format)
    proxy.verdict = lambda body: status if b"cursed" in body else None
    for text in ("sound", "cursed", "sound"):
        job.log(text)
    job.fail()
    job.flush()
    assert job.counts() == [("failure", 4, 5)]
    assert [str(status) in reason for reason in job.dead_letters()] == [True]


def test_a_run_whose_ending_is_refused_keeps_its_status(job, proxy):
    proxy.verdict = lambda body: 403 if b"cursed" in body else None
    job.fail("cursed")
    job.flush()
    assert (job.counts(), len(job.dead_letters())) == ([("failure", 2, 2)], 1)


def test_requests_shrink_to_what_a_proxy_allows_and_doctor_shows_what_cannot_pass(job, proxy, host):
    proxy.verdict = lambda body: 413 if len(body) > 5000 else None
    for text in ["x" * 1000] * 10 + ["y" * 6000]:
        job.log(text)
    job.fail()
    job.flush()
    assert job.counts() == [("failure", 12, 13)]
    assert ["only the start" in reason for reason in job.dead_letters()] == [True]

    said = host.run([*RUNMETER, "doctor", "--format", "json"], **job.settings.values).stdout
    [finding] = [row for row in json.loads(said) if row["check"] == "spool"]
    assert finding["status"] == "warning"
    assert "1 dead letter(s)" in finding["detail"]
    assert "413" in finding["detail"]

    proxy.fail()
    job.flush()
    assert (len(job.dead_letters()), segments.listing(kept_letters.folder_in(job.folder))) == (2, [])


def test_an_outage_makes_no_dead_letters(job, proxy, monkeypatch):
    monkeypatch.setattr(spools, "_RETRY_PAUSES_S", ())
    job.log("sound")
    job.fail()
    outages = [
        lambda body, status=status: status
        for status in (0, 200, 302, 400, 401, 403, 404, 413, 422, 429, 500, 503)
    ]
    outages.append(lambda body: 403 if body else None)
    for proxy.verdict in outages:
        with pytest.raises(DeliveryError):
            job.flush()
    proxy.fail(400)
    job.flush()
    assert (job.counts(), job.dead_letters()) == ([("failure", 3, 3)], [])
    assert not kept_letters.folder_in(job.folder).exists()
    stored = "SELECT count() FROM {} WHERE position({}, 'check') AND {}"
    assert job.server.rows(stored.format("runs", "run_id", "length(run_id) = 5")) == [(0,)]
    assert job.server.rows(
        stored.format("dead_letters", "payload", "position(payload, '\"events\":[]')")
    ) == [(0,)]


def test_what_a_job_sets_aside_reaches_the_dead_letters(job):
    job.spool.set_aside(f"run {job.id}", "it broke \udc80 on password=hunter2", b"\xff")
    job.fail()
    job.ship()
    assert (job.counts(), job.dead_letters()) == ([("failure", 2, 2)], [r"it broke \udc80 on password=***"])


@settings(max_examples=40)
@given(TEXTS, st.binary(max_size=20), st.sampled_from([1, 100_000]))
def test_any_dead_letter_can_be_kept(text, payload, times):
    kept = sanitize_dead_letter(DeadLetter(text, text, text.encode(errors="replace") + payload * times, text))
    assert len(kept.payload) <= MAX_MESSAGE_BYTES
    assert len((kept.origin + kept.reason + kept.source).encode()) < 20_000


def test_a_dead_letter_that_cannot_be_masked_is_withheld(monkeypatch):
    for name in ("mask", "mask_bytes"):
        monkeypatch.setattr(f"runmeter_schemas.dead_letters.{name}", lambda _: 1 / 0)
    kept = repr(sanitize_dead_letter(DeadLetter("hunter2", "hunter2", b"hunter2")))
    assert ("hunter2" in kept, "ZeroDivisionError" in kept) == (False, True)


def test_a_busy_server_is_tried_again_at_exit(host, proxy):
    proxy.fail(503, 429, 0)
    done = host.python("with runmeter.run(JOB): sys.exit(3)", 3, URL=proxy.url, EXIT_WAIT="")
    assert (done.stderr, host.spooled(), host.rows("status")) == ("", [], [("failure",)])


SUMMARY = """
    with runmeter.run(JOB) as run:
        run.summary(rows=[{"id": number, "name": "x" * 40} for number in range(100_000)])
"""


def test_a_job_waits_at_exit_for_as_long_as_its_events_are_taken(host, proxy):
    proxy.verdict = lambda body: time.sleep(0.2)
    done = host.python(SUMMARY, URL=proxy.url, EXIT_WAIT="")
    assert (done.stderr, host.rows("status, events_received = events_expected")) == ("", [("success", 1)])
    assert host.rows("count()", "changes") == [(100_000,)]


def test_a_runs_ending_goes_first_so_that_a_gap_shows(job, proxy):
    job.spool.seal()
    for _ in range(5):
        for _ in range(10):
            job.log("x" * 60_000)
        job.spool.seal()
    job.fail()
    for _ in range(10):
        job.log("x" * 60_000)
    requests = count()
    proxy.verdict = lambda body: 401 if next(requests) else None
    assert not Shipper(job.settings, job.spool, job.folder).drain(time.monotonic(), 90)
    gap = f"SELECT status, events_received < events_expected FROM runs WHERE run_id = '{job.id}'"
    assert job.server.rows(gap) == [("failure", 1)]
    job.spool.sealed.clear()  # or its thread would go on trying
