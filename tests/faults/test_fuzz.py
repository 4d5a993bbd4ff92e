"""Generated and damaged input for spool segments, marked lines, HTTP bodies and flat events."""

import json
from collections import Counter
from itertools import count
from unittest.mock import patch

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import runmeter
from runmeter._delivery.packing import pack
from runmeter._delivery.spool import Spool
from runmeter._exec.directives import OutputRecorder
from runmeter._exec.lines import DIRECTIVE
from runmeter._recording.emitter import Emitter
from runmeter._recording.failures import Ending
from runmeter.testing import capture
from runmeter_schemas.codec import FRAMES_TYPE, join_frames
from runmeter_schemas.events import Event, Message, RunHeader
from runmeter_server.gateway.bodies import split_events
from runmeter_streams.decode.decoder import decode
from runmeter_streams.fold import fold
from tests.support.store import inputs

pytestmark = pytest.mark.slow

TS = 1_799_028_000_000_000
FORMATS = st.sampled_from(["json", "avro"])
# What could be mistaken for the structure of a segment.
TEXTS = st.lists(
    st.sampled_from(["\n", "\n0 ", "#", " ", '"events":[]', "é", "\0", "\\", "x"]), max_size=4
).map("".join)
WRITES = st.lists(st.tuples(st.integers(0, 2), TEXTS), min_size=1, max_size=12)
NOISE = st.binary(max_size=4) | st.sampled_from(
    [b"\n", b" ", b"#", b"\0" * 40, b"\r", b"\n\n", b"[" * 5000, b"{}"]
)
DAMAGE = st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 30), NOISE), min_size=1, max_size=3)


def damaged(content, damage):
    for position, removed, inserted in damage:
        position %= len(content) + 1
        content = content[:position] + inserted + content[position + removed :]
    return content


def segment_of(writes):
    spool = Spool(None)
    with (
        patch("runmeter._recording.emitter._tags", count()),
        patch("os.urandom", bytes),
    ):  # so that examples repeat
        emitters = [Emitter(RunHeader(f"run{n}", writes[0][1]), spool) for n in range(3)]
    for run, text in writes:
        emitters[run].emit(Event(0, TS, "log", level="info", message=text))
    spool.seal()
    [segment] = spool.sealed
    return segment


def lines_in(batch):
    messages = [message for *_, message in batch.messages(batch.events)]
    return Counter((message.run.id, event.message) for message in messages for event in message.events)


def shipped(content, format, set_aside=None):
    return decode(inputs([payload for _, payload in pack(content, format, set_aside)]))


@settings(max_examples=60)
@given(WRITES, FORMATS, st.integers(0, 600), st.integers(0, 3))
def test_a_segment_cut_anywhere_gives_its_whole_lines(writes, format, lost, padding):
    content = segment_of(writes)[: -lost or None]
    whole = sum(not line.startswith(b"#") for line in content.split(b"\n")[:-1])
    expected = Counter((f"run{run}", text) for run, text in writes[:whole])

    for set_aside in (None, []):
        assert lines_in(shipped(content + b"\0" * padding, format, set_aside)) == expected
        assert not set_aside


@settings(max_examples=150)
@given(WRITES, FORMATS, DAMAGE)
@example([(0, "x")], "json", [(len('#0 {"run":{"id":"run0","job":"x"},"events":['), 0, b" ")])
def test_each_line_of_a_damaged_segment_is_shipped_or_set_aside(writes, format, damage):
    content, set_aside = damaged(segment_of(writes), damage), []

    batch = shipped(content, format, set_aside)

    lines = [line for line in content.split(b"\n")[:-1] if not line.startswith(b"#")]
    assert batch.events.height + len(batch.dead_letters) + len(set_aside) >= len(lines)
    assert not [one.reason for _, one in batch.dead_letters if "JSON" in one.reason or "Avro" in one.reason]


WORDS = st.text(max_size=5) | st.sampled_from(
    [
        *("step", "end", "meter", "summary", "error", "info", "failure", "rows", "a/b", "/", "a/" * 100),
        *("5", "+5", "-5", "9" * 18, "+" + "9" * 18, "9" * 30, "9" * 5000, "²", "٣", "'", '"', "\\", "''"),
        *(
            '[{"id": 1}]',
            "{",
            "null",
            "1e999",
            "[" * 5000,
            '"\\ud800"',
            "%s",
            "\r",
            "\x1b[31m",
            "\0",
            "x" * 70_000,
        ),
    ]
)
VERBS = st.sampled_from(["step", "end", "meter", "meter rows", "summary", "summary a", "warning", ""])
DIRECTIVES = st.tuples(VERBS, st.lists(WORDS, max_size=3)).map(
    lambda line: DIRECTIVE + " ".join([line[0], *line[1]])
)


@settings(max_examples=80)
@given(st.lists(DIRECTIVES, max_size=12))
def test_no_directive_stops_the_reader_or_makes_an_event_that_is_refused(lines):
    with capture() as captured:
        with runmeter.run("marked") as run:
            recorder = OutputRecorder(run)
            recorder.reader_of("stdout")([*lines, "the last line"])
            recorder.end(Ending("success"))
        events = captured.events

    kinds = Counter(event.kind for event in events)
    assert kinds["step_start"] == kinds["step_end"]
    assert "the last line" in [event.message for event in events]
    assert not decode(inputs([Message(RunHeader("marked"), [event], 1) for event in events])).dead_letters


@given(st.lists(st.binary(max_size=20), max_size=8), st.integers(0, 30))
def test_frames_that_are_cut_short_give_what_came_before_the_cut(payloads, lost):
    body = join_frames(payloads)
    assert split_events(body, FRAMES_TYPE) == payloads

    found = split_events(body[: -lost or None], FRAMES_TYPE)
    assert found[:-1] == payloads[: len(found)][:-1]
    assert not found or payloads[len(found) - 1].startswith(found[-1])


FLAT = {"run_id": "flat", "kind": "log", "message": "text", "ts": "2027-01-04T02:00:00Z"}
BODIES = [
    (join_frames([json.dumps(FLAT).encode()] * 3), FRAMES_TYPE),
    (json.dumps([FLAT] * 3, indent=1).encode(), "application/json"),
    ("\r\n".join([json.dumps(FLAT)] * 3).encode(), ""),
]


def assert_stored_or_refused(payloads):
    batch = decode(inputs(payloads))
    if batch.events.height:
        fold(batch)
    assert {index for index, _ in batch.dead_letters} | set(batch.events["input"]) == set(
        range(len(payloads))
    )
    assert not [one.reason for _, one in batch.dead_letters if "runmeter failed" in one.reason]


@pytest.mark.parametrize(("body", "content_type"), BODIES, ids=["frames", "array", "lines"])
@settings(max_examples=30)
@given(damage=DAMAGE)
def test_each_item_of_a_damaged_body_is_stored_or_refused(body, content_type, damage):
    payloads = split_events(damaged(body, damage), content_type)
    assert payloads
    assert_stored_or_refused(payloads)


FIELDS = [
    *RunHeader.__struct_fields__,
    *Event.__struct_fields__,
    "run_id",
    "event_id",
    "duration_ms",
    "events",
]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from(
        [
            "summary",
            "meter",
            "run_end",
            "412",
            "nan",
            "inf",
            "1e400",
            "\ud800",
            2**63,
            -(2**63),
            1e18,
            "x" * 5000,
        ]
    )
    | st.sampled_from(["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2027-01-04 02:00"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=30)
@given(st.lists(st.dictionaries(st.sampled_from(FIELDS), VALUES, max_size=2), min_size=15, max_size=25))
def test_any_value_in_any_field_of_a_flat_event_is_stored_or_refused(changes):
    assert_stored_or_refused(
        [json.dumps(FLAT | {"label": "a", "data": [1]} | change).encode() for change in changes]
    )
