"""Reading journals: one that format 1 wrote, and torn or damaged ones."""

import json
import shutil
import sys
import zlib
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import runmeter
from runmeter._journal import browsing, entries, results
from runmeter._journal.inheriting import inherit
from runmeter._journal.matching import CallMatcher

FIXTURE = Path(__file__).with_name("format_1")
[JOURNAL] = FIXTURE.glob("*.journal")
WHOLE = JOURNAL.read_bytes()
LINES = WHOLE.splitlines(keepends=True)


def parse(data):
    return entries.parse(Path("a.journal"), data.splitlines(keepends=True))


def sealed(members):
    body = json.dumps(members).encode()[:-1]
    return b'%b,"crc":"%08x"}\n' % (body, zlib.crc32(body))


@pytest.fixture
def copy(host):
    host.journals.mkdir()
    return Path(shutil.copy(JOURNAL, host.journals))


@pytest.mark.parametrize("tail", [b"", b'{"n":9,"type":"fin', b'{"n":9,"ty\n', b"\0" * 100])
def test_a_journal_of_format_1_is_replayed(host, copy, capfd, tail):
    copy.write_bytes(WHOLE + tail)
    assert runmeter.replay(copy.stem, [sys.executable, FIXTURE / "job.py", "fixed"]).exit_code == 0
    assert capfd.readouterr().out.splitlines() == [
        "executing report",
        "executing send",
        "Invoice(id=123, due=datetime.date(2027, 1, 4), state=<State.OPEN: 1>, "
        "lines=(Decimal('9.50'),)) 9.50",
    ]


def test_a_journal_cut_anywhere_gives_its_whole_entries():
    header, records, whole = parse(WHOLE)
    for length in range(sum(map(len, LINES[: 1 + header.records])), len(WHOLE)):
        complete = WHOLE[:length].count(b'"}\n') + (WHOLE[length] == ord("\n"))
        assert parse(WHOLE[:length]).entries == whole[: complete - 1 - len(records)]


@pytest.mark.parametrize(
    ("damaged", "cause"),
    [
        (WHOLE.replace(b"123", b"124", 1), "damaged at line 2: its checksum is wrong"),
        (WHOLE.replace(b'"failure"', b'"success"'), f"damaged at line {len(LINES)}"),
        (b"".join(LINES[:-3] + LINES[-2:]), "follows entry"),
        (b"".join([*LINES[:-1], b"a note\n", LINES[-1]]), "checksum is wrong or missing"),
        (b"".join(LINES[:2]), "holds 1 of its"),
        (b"", "is not a journal"),
        (sealed({"format": 2}), "needs a newer runmeter"),
    ],
    ids=range(7),
)
def test_damage_is_a_clear_error_that_leaves_the_file_alone(host, copy, damaged, cause):
    copy.write_bytes(damaged)
    for command in ("journal", "replay"):
        done = host.cli(command, copy.stem)
        assert done.exit_code == 1 and cause in done.output and str(copy) in done.output
    assert (list(host.journals.iterdir()), copy.read_bytes()) == ([copy], damaged)


def test_a_damaged_later_attempt_is_not_passed_over(host, copy):
    later = runmeter.replay(copy.stem, [sys.executable, FIXTURE / "job.py"]).run_id
    host.path(later).write_bytes(host.path(later).read_bytes().replace(b"invoices", b"invoicez", 1))
    assert f"{later}.journal is damaged" in host.cli("replay", copy.stem).output


@given(st.integers(0, len(WHOLE) - 1), st.integers(0, 40), st.binary(max_size=5))
def test_changed_bytes_are_never_read_as_other_entries(start, length, noise):
    with suppress(runmeter.JournalError):
        found, original = parse(WHOLE[:start] + noise + WHOLE[start + length :]), parse(WHOLE)
        assert found[:2] == original[:2]
        assert found.entries == original.entries[: len(found.entries)]


tags = st.sampled_from(["set", "datetime", "range", "deque", "ZoneInfo", "str", "int", "os:system", "start"])
anything = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.text(max_size=3) | tags,
    lambda inner: st.lists(inner, max_size=3) | st.fixed_dictionaries({"$": tags, "value": inner}),
    max_leaves=5,
)
fields = {
    *entries.JournalEntry.__struct_fields__,
    *entries.RecordedCall.__struct_fields__,
    "records",
    "attempts",
}


@given(
    st.lists(st.tuples(st.integers(0, len(LINES) - 1), st.sampled_from(sorted(fields)), anything), max_size=3)
)
def test_any_content_with_right_checksums_is_read_or_refused(edits):
    lines = [json.loads(line) for line in LINES]
    for number, field, value in edits:
        lines[number][field] = value
    with suppress(runmeter.JournalError):
        contents = parse(b"".join(map(sealed, lines)))
        for line in browsing.state_at(list(browsing.from_file(contents)), 99):
            json.loads(line.masked_result or "0")
            assert len(line.preview()) <= 101
        records = inherit(contents)
        CallMatcher(contents.header, records)
        for record in records:
            assert record.parent < record.id
            with suppress(results.Unstorable):
                results.decode(record.result)
