import pytest

from runmeter_sources.parsing import occurrences
from runmeter_sources.talend.rows import LOGS, METER, STATS
from tests.sources.support import facts, json_lines, lines, log, meter, stat, utc

BANDS = "low|0|30|255|0|0#fair|31|60|255|128|0#good|61|100|0|255|0"


def test_the_three_files_make_one_run(store):
    store.load(
        lines(stat("begin"), stat("end", "failure", 1474)),
        lines(log("java.io.IOException:null", 6, "Java Exception", "tDBInput_1", 1)),
        lines(meter(0)),
    )
    assert store.rows(
        "SELECT source, source_id, project, job, context, pid, status, duration_ms, errors, parent_id "
        "FROM runs"
    ) == [("talend", "aB3xY9", "SALES", "load_orders", "Prod", 4242, "failure", 1474, 1, None)]
    assert store.rows("SELECT step, level, code FROM logs") == [("tDBInput_1", "critical", 1)]
    assert store.rows("SELECT step, label, count, reference FROM meters") == [
        ("tFlowMeter_1", "row1", 0, None)
    ]


def test_a_grandchild_links_up_from_its_log_rows_whose_pids_are_swapped(store):
    store.load(lines(log("deep", pid="C", father="B", root="A", job="grandchild")))
    store.load(lines(stat("begin", pid="B", father="A", job="child"), stat("begin", pid="A", job="root")))
    assert store.rows(
        "SELECT r.job, p.job, t.job FROM runs r LEFT JOIN runs p ON p.run_id = r.parent_id "
        "LEFT JOIN runs t ON t.run_id = r.root_id ORDER BY 1"
    ) == [("child", "root", "root"), ("grandchild", "child", "root"), ("root", None, "root")]


def test_a_child_whose_father_has_no_catchers_is_still_a_run(store):
    store.load(lines(stat("begin", pid="B", father="A"), stat("end", "success", 5, pid="B", father="A")))
    assert store.rows("SELECT status, parent_id FROM runs") == [("success", None)]
    assert store.rows("SELECT DISTINCT pid, father_pid, root_pid FROM amcstats") == [("B", "A", "A")]


def test_two_jobs_that_drew_one_pid_stay_two_runs_and_pids_keep_their_case(store):
    pids = ("aB3xY9", "ab3xy9", "20260314020000_Qw3rT")
    store.load(lines(stat("begin", job="other"), *(stat("begin", pid=pid) for pid in pids)))
    assert store.rows("SELECT count(), uniqExact(run_id) FROM runs") == [(4, 4)]


def test_identical_rows_of_a_loop_add_up_and_the_reference_does_not(store):
    passes = [stat("begin", origin="tMap_1"), stat("end", "success", 7, origin="tMap_1")] * 3
    texts = lines(stat("begin"), *passes), lines(*[meter(61, 600, BANDS)] * 3)
    store.load(*texts)
    store.load(*texts)
    assert store.rows("SELECT step, executions, duration_ms FROM steps") == [("tMap_1", 3, 21)]
    assert store.rows("SELECT count, reference, band FROM meters") == [(183, 600, "low")]


def test_rows_of_a_built_in_file_read_the_same_by_the_short_cut_as_under_a_header():
    later = {"moment": "2026-03-14 02:00:01"}
    table = [
        stat("begin"),
        *[stat("begin", origin="tMap_1"), stat("end", "success", 7, "tMap_1")] * 2,
        stat("begin", origin="tMap_1", pid="other"),
        stat("end", "failure", 1200, "tMap_1", **later),
        stat("end", "success", "", "tMap_2", **later),
        stat("end", "success", "soon", "tMap_3", **later),
        stat("begin", origin="tMap_4", moment="2026-13-14 02:00:01"),
    ]
    assert facts("\n" + lines(*table)) == facts(lines(STATS, *table))


def test_band_labels_are_not_escaped(store):
    store.load(lines(meter(5, "", "#1|low|0|4|0|0|0##2|5|9|0|0|0#|context.min|99|0|0|0")))
    assert store.rows("SELECT band, bands FROM meters") == [("#2", '{"#1|low":[0,4],"#2":[5,9] }')]


def test_identical_rows_are_told_apart_at_any_distance(monkeypatch):
    text = lines(*(meter(count, moment=f"2026-03-14 02:00:{count:02}") for count in range(40))) * 3
    remembered = facts(text)
    monkeypatch.setattr(occurrences, "WINDOW", 4)
    assert (len(remembered[0]), facts(text)) == (120, remembered)


def test_occurrences_are_counted_past_the_window_of_remembered_rows(monkeypatch):
    monkeypatch.setattr(occurrences, "WINDOW", 4)
    events, _ = facts(lines(*(row for count in range(50) for row in (meter(999), meter(count)))))
    assert len(events) == 100


def test_how_runs_end(store):
    store.load(
        lines(
            stat("begin", job="killed"),
            stat("end", "stopped", 5, job="stopped"),
            stat("begin", job="handled"),
            stat("begin", job="handled", origin="tDBOutput_1"),
            stat("", "checkpoint", 3, job="handled"),
            stat("end", "success", 9, job="handled"),
            log("boom", 6, "Java Exception", job="handled"),
        )
    )
    assert store.rows("SELECT job, ended_at IS NULL ? 'open' : status, errors FROM runs ORDER BY job") == [
        ("handled", "success", 1),
        ("killed", "open", 0),
        ("stopped", "stopped", 0),
    ]
    assert store.rows("SELECT status FROM steps") == [("stopped",)]


def test_the_level_comes_from_the_priority_and_lines_keep_their_order(store):
    store.load(lines(*(log(f"line {7 - rank}", rank, "tJobFailure") for rank in range(1, 7))))
    levels = store.rows("SELECT level FROM logs ORDER BY ts, position")
    assert [level for (level,) in levels] == ["trace", "debug", "info", "warning", "error", "critical"]


@pytest.mark.parametrize(("separator", "header"), [(";", []), ("|", []), (";", [LOGS])])
def test_messages_stay_whole(store, separator, header):
    messages = ['"quoted; and | piped', "Child job running failed.\njava.sql.SQLException: a;b\n\n\tat x", ""]
    store.load(lines(*header, *map(log, messages), separator=separator))
    assert store.rows("SELECT message, code FROM logs ORDER BY position") == [(one, 42) for one in messages]


def test_an_inner_line_that_ends_like_a_row_does_not_end_the_message(store):
    store.load(lines(log("bad record 7;12\nnext;3\nend")))
    assert store.rows("SELECT message FROM logs") == [("bad record 7;12\nnext;3\nend",)]


def test_nul_characters_do_not_make_a_line_utf_16(store):
    message = "é" + "\0a" * 200
    store.load(lines(log("first"), log(message), log("last")).encode())
    assert len(store.rows("SELECT 1 FROM logs")) == 3
    assert store.rows("SELECT countMatches(message, 'a') FROM logs WHERE message LIKE 'é%'") == [(200,)]


@pytest.mark.parametrize(("encoding", "given"), [("utf-16", None), ("utf-16-be", None), ("cp1251", "cp1251")])
def test_a_whole_file_in_another_encoding(store, encoding, given):
    store.load(lines(log("Ошибка")).encode(encoding), encoding=given)
    assert store.rows("SELECT message FROM logs") == [("Ошибка",)]


def test_secrets_are_masked_and_huge_messages_cut(store):
    store.load(lines(log("jdbc:mysql://db/x?password=hunter2"), log("x" * 2_000_000)))
    (short,), (long,) = store.rows("SELECT message FROM logs ORDER BY length(message)")
    assert "hunter2" not in short
    assert "bytes cut" in long


def test_a_paste_from_mysql_workbench(store):
    def pasted(columns, row):
        quoted = ", ".join("NULL" if cell is None else f"'{cell}'" for cell in row)
        return f"\n-- a table\n# {', '.join(columns)}\n{quoted}\n{quoted}\n"

    store.load(
        "Results\n" + pasted(LOGS, log("it\\'s late, again")) + pasted(METER, meter(1, None)) + "The end"
    )
    assert store.rows("SELECT warnings FROM runs") == [(2,)]
    assert store.rows("SELECT DISTINCT message FROM logs") == [("it's late, again",)]
    assert store.rows("SELECT count, reference FROM meters") == [(2, None)]


TABLES = {
    STATS: [stat("begin"), stat("end", "success", 2030)],
    METER: [meter(7, 10, BANDS), meter(7, 10, BANDS)],
    LOGS: [log("late; very, late")],
}


def quoted(row):
    return [f'"{cell}"' for cell in row]


def drawn(columns, table):
    rows = "".join(
        "|" + "|".join(f"{cell or 'null':<22}" for cell in row) + "|\n" for row in [columns, *table]
    )
    return f".----+----.\n|  tLogRow_1  |\n|=---+---=|\n{rows}'----+----'\n[statistics] disconnected\n"


def boxes(columns, table):
    cells = (
        "".join(f"| {k:<18} | {v or 'null':<9} |\n" for k, v in zip(columns, row, strict=True))
        for row in table
    )
    return "".join(
        f".-----.\n| #1. tLogRow_1 |\n+--+--+\n| key | value |\n+--+--+\n{box}+--+--+\n" for box in cells
    )


def objects(columns, table):
    return [{k: v for k, v in zip(columns, row, strict=True) if v != ""} for row in table]


def inserts(columns, table):
    values = ",\n".join(str(tuple(row)).replace("''", "NULL") for row in table)
    definitions = ",\n".join(f"  `{column}` text" for column in columns)
    other = "INSERT INTO `other` VALUES (1);"
    return f"CREATE TABLE `t` (\n{definitions}\n);\n{other}\nINSERT INTO `t` VALUES {values};\n"


FORMS = {
    "console": lambda _, table: f"Starting job\n{lines(*table, separator='|')}Job ended. [exit code=0]\n",
    "console with names": lambda columns, table: lines(
        *([f"[tLogRow_1] moment: {row[0]}", *map("{}: {}".format, columns[1:], row[1:])] for row in table),
        separator="|",
    ),
    "saved by a spreadsheet": lambda _, table: (
        "sep=;\nRuns" + ";" * 15 + "\n" + lines(*([*row, "", ""] for row in table))
    ),
    "spaces after separators": lambda columns, table: lines(columns, *table, separator="\t "),
    "table": drawn,
    "vertical": boxes,
    "header, unquoted": lambda columns, table: lines(columns, *table),
    "title and capitals": lambda columns, table: (
        "Export\n\n" + lines(map(str.upper, columns), *table, [""] * 12)
    ),
    "csv, reordered": lambda columns, table: lines(
        *(quoted(row)[::-1] for row in [columns, *table]), separator=","
    ),
    "csv, no header": lambda _, table: lines(*map(quoted, table), separator=","),
    "tabs": lambda columns, table: lines(columns, *table, separator="\t"),
    "json lines": lambda columns, table: json_lines(*objects(columns, table)),
    "json block": lambda columns, table: json_lines({"data": objects(columns, table)}),
    "sql dump": inserts,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("columns", TABLES, ids=["stats", "meter", "logs"])
def test_every_form_gives_the_events_of_the_built_in_file(form, columns):
    expected = facts(lines(*TABLES[columns]))
    assert len(expected[0]) == len(TABLES[columns])
    assert facts(FORMS[form](columns, TABLES[columns])) == expected


def test_bad_rows_are_named_and_the_rest_load(store):
    refusals = store.load(
        lines(
            log("fine"),
            log("bad date", moment="2026-13-45 00:00:00"),
            ["nonsense"],
            stat("end", "success", "soon"),
            meter(-1),
            stat("begin")[:9],
            stat("begin"),
            log("odd", "high"),
        ),
        refused=6,
    )
    assert refusals == [
        ("line 2", "moment must be a date and time, not '2026-13-45 00:00:00'"),
        ("line 3", "the row has 1 fields, where a log row has 12, a stats row 14 and a meter row 15"),
        ("line 4", "duration must be a whole number, not 'soon'"),
        ("line 5", "count must not be negative, and is -1"),
        ("line 6", "the row has 9 fields, where a log row has 12, a stats row 14 and a meter row 15"),
        ("line 8", "priority must be a whole number, not 'high'"),
    ]
    assert store.rows("SELECT events_received FROM runs") == [(2,)]


def test_a_row_that_was_read_half_written_is_corrected(store):
    ends = stat("end", "success", 2030), stat("end", "success", 1999, "tMap_1")
    for row in *ends, meter(70, 100, BANDS), log("late"):
        store.load(lines(row)[:-2].removesuffix("|0|255|"))
        store.load(lines(row))
    assert store.rows("SELECT duration_ms, warnings, events_received FROM runs") == [(2030, 1, 4)]
    assert store.rows("SELECT executions, duration_ms FROM steps WHERE step = 'tMap_1'") == [(1, 1999)]
    assert store.rows("SELECT message, code FROM logs") == [("late", 42)]
    assert store.rows("SELECT count, band FROM meters") == [(70, "good")]
    assert store.rows("SELECT count, thresholds FROM amcmeter") == [(70, BANDS)]


def test_the_hour_that_repeats_in_autumn(store):
    def run(job, begin, end, minutes):
        first, last = (f"2025-10-26 {time}:00" for time in (begin, end))
        return stat("begin", moment=first, job=job), stat(
            "end", "success", minutes * 60_000, moment=last, job=job
        )

    runs = run("a", "02:50", "02:10", 20), run("b", "01:50", "02:10", 80), run("c", "02:10", "02:20", 10)
    store.load(lines(*(row for pair in runs for row in pair)), timezone="Europe/Paris")
    query = "SELECT age('minute', started_at, ended_at), duration_ms / 60000 FROM runs ORDER BY job"
    assert store.rows(query) == [(20, 20), (80, 80), (10, 10)]


@pytest.mark.parametrize(
    "moment",
    [
        "2026-03-14T03:00:00",
        "14-03-2026 03:00:00",
        "3/14/2026 3:00:00 AM",
        "14.03.2026 03:00",
        "46095.125",
        "1773453600000",
        "2026-03-14T02:00:00Z",
        "Sat Mar 14 03:00:00 CET 2026",
    ],
)
def test_spellings_of_a_time(store, moment):
    store.load(lines(STATS, stat("begin", moment=moment)), timezone="Europe/Paris")
    assert store.rows("SELECT toUnixTimestamp(started_at) FROM runs") == [
        (utc("2026-03-14 02:00").timestamp(),)
    ]


def test_an_ambiguous_date_is_refused_until_the_order_is_given(store):
    text = lines(stat("begin", moment="01/02/2026 03:00:00"))
    assert "--day-first" in store.load(text, refused=1)[0][1]
    store.load(text, day_first=True)
    assert store.rows("SELECT toMonth(started_at) FROM runs") == [(2,)]
