"""Properties that hold for every source."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runmeter_schemas.arrival import Arrival
from runmeter_schemas.events import DeadLetter
from runmeter_sources.parsing import cells
from runmeter_sources.parsing.reader import Stage
from runmeter_sources.raw import translate
from runmeter_sources.talend.rows import LOGS, METER, STATS
from runmeter_streams.decode.decoder import decode
from tests.sources import test_hop, test_openlineage, test_openwferu, test_talend
from tests.sources.support import counted, facts, job_log, json_lines, lineage, lines, log, meter, stat
from tests.support.store import inputs

TEXTS = {
    "built-in": lines(log("a\nb;c"), log("a\nb;c"), stat("begin"), ["bad"], meter(1), log("z")),
    **{name: form(METER, test_talend.TABLES[METER]) for name, form in test_talend.FORMS.items()},
    "hop text file": test_hop.text_file_output(test_hop.ROWS),
    "hop csv": test_hop.as_csv(test_hop.ROWS),
    "hop console": test_hop.CONSOLE,
    "pretty json": json.dumps([lineage("START"), lineage("FAIL", 1)], indent=1),
    "damaged json lines": json_lines(job_log()) + '{"level": "SUC\n{"a": 1,\n' + json_lines(job_log("next")),
    "journal": test_openwferu.BLOCKED,
}
ROWS = [
    ("talend", dict(zip(STATS, stat("end", "success", 5, "tMap_1"), strict=True))),
    ("talend", dict(zip(METER, meter(1, 2, test_talend.BANDS), strict=True))),
    ("talend", dict(zip(LOGS, log("late"), strict=True))),
    ("hop", test_hop.ROWS[0]),
    ("hop", test_hop.workflow_row("call")),
    (
        "hop",
        {
            "executionType": "Pipeline",
            "id": "p",
            "name": "n",
            "updateTime": test_hop.START_MS,
            "metrics": [],
            "loggingText": test_hop.TEXT,
            "executionEndDate": test_hop.START_MS,
            "executionStartDate": None,
        },
    ),
    ("redcap", job_log({"rows": [{"k": 1}]})),
    ("redcap", job_log({"error_message": "x"}, "ERROR", id=3)),
    ("openlineage", lineage("FAIL", outputs=[test_openlineage.output(1)])),
]
ODD_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sampled_from(
        ["x" * 10**6, "\ud800", "2199-12-31 23:59:59", "1970-01-02 00:00:01", 2**63, 10**11, "²"]
    ),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "runId"]), inner),
    max_leaves=3,
)


@pytest.mark.parametrize("name", TEXTS)
@settings(max_examples=25)
@given(data=st.data())
def test_where_the_text_is_cut_into_pieces_makes_no_difference(name, data):
    text = TEXTS[name]
    cuts = data.draw(st.lists(st.integers(0, len(text)), max_size=8))
    assert facts(text, cuts) == facts(text)


@pytest.mark.parametrize("name", sorted(TEXTS.keys() - {"hop console", "journal"}))
def test_a_writer_may_pause_after_any_character(name):
    text = TEXTS[name]
    assert facts(text, range(len(text)), Stage.QUIET) == facts(text)


def test_a_pause_inside_a_hop_entry_or_a_journals_adds_nothing():
    for text in TEXTS["hop console"], TEXTS["journal"]:
        paused, _ = facts(text, range(len(text)), Stage.QUIET)
        assert len(paused) == len(facts(text)[0])
        assert {one for one in paused if "'log'" in one[1]} <= facts(text)[0]


GROWING_TABLES = {
    STATS: [*(stat("end", "success", ms, "tMap_1") for ms in (2030, 2031)), stat("end", "success", 4061)],
    LOGS: [log("a;12 b|3, 4"), log("x;1\ny")],
    METER: [meter(123, 456, test_talend.BANDS), meter(123, 456)],
}
TIME_LAST = {name: job_log()[name] for name in sorted(job_log())}
GROWING = {
    **{name: text for name, text in TEXTS.items() if name not in test_talend.FORMS},
    **{
        f"{name}, {len(columns)} columns": form(columns, table)
        for name, form in {"built-in": lambda _, table: lines(*table), **test_talend.FORMS}.items()
        for columns, table in GROWING_TABLES.items()
    },
    "a time in the last column": lines(TIME_LAST, TIME_LAST.values(), separator=","),
}


@pytest.mark.parametrize("name", GROWING)
def test_a_file_that_ends_after_any_character_counts_nothing_that_the_whole_file_does_not(name):
    text = GROWING[name]
    whole = counted(text)
    assert whole
    assert [text[:end] for end in range(len(text)) if not counted(text[:end]) <= whole] == []


@pytest.mark.parametrize("name", GROWING)
def test_a_file_may_lack_its_last_line_end(name):
    assert facts(GROWING[name].rstrip("\n")) == facts(GROWING[name])


def test_json_copied_with_its_markdown_fence():
    assert facts(f"```json\n{TEXTS['pretty json']}\n```") == facts(TEXTS["pretty json"])


def test_full_width_figures_are_read_and_a_point_before_three_zeros_is_not_guessed():
    def wide(figures):
        return "".join(chr(ord(one) + 0xFEE0) for one in figures)

    assert facts(json_lines(job_log(duration=wide("1.5")))) == facts(json_lines(job_log()))
    assert cells.integer(wide("15,000"), "count") == cells.integer("1.500.000", "count") // 100 == 15_000
    with pytest.raises(cells.BadRow, match="could be thousands or not: write it as plain digits"):
        cells.integer("15.000", "count")


def test_a_flood_of_bad_rows_is_cut_short():
    refusals = translate("talend", b"[" + b"1," * 100_000 + b"1]", Arrival("request", "key", 0))
    assert (len(refusals), refusals[-1].reason) == (
        10_001,
        "reading stopped at item 10000, after 10,000 bad rows",
    )


def assert_storable(source, payload):
    items = list(translate(source, payload, Arrival("request", "key", 0, "UTC")))
    refusals = decode(inputs([payload], source=source)).dead_letters
    assert [one.reason for _, one in refusals] == [one.reason for one in items if isinstance(one, DeadLetter)]
    return items


@pytest.mark.slow
@settings(max_examples=400)
@given(st.data())
def test_any_value_in_any_field_is_stored_or_refused_by_its_translator(data):
    source, row = data.draw(st.sampled_from(ROWS))
    changed = row | {data.draw(st.sampled_from(list(row))): data.draw(ODD_VALUES)}
    assert_storable(source, json.dumps(changed).encode())


@pytest.mark.slow
@settings(max_examples=300)
@given(st.sampled_from(list(TEXTS.values())), st.data())
def test_damaged_text_never_raises(text, data):
    start = data.draw(st.integers(0, len(text)))
    patch = data.draw(st.binary(max_size=3) | st.sampled_from([b"\n", b";", b'"', b"'", b"|", b"9" * 30]))
    payload = text[:start].encode() + patch + text[start + data.draw(st.integers(0, 20)) :].encode()
    assert_storable("talend", payload)
