"""One job with one pid, run several times."""

import itertools
import random

import pytest

from runmeter_streams.write import store as storing
from runmeter_streams.write.erasure import apply_tombstones
from runmeter_warehouse.maintenance.tombstone_runs import tombstone_for_replacement, tombstone_runs
from tests.sources.support import Collected, lines, log, meter, stat
from tests.support.store import put

pytestmark = pytest.mark.slow

RUNS = """
    SELECT toString(toDate(first_seen_at)), toString(toDate(last_seen_at)),
        status, errors, count, events_received
    FROM runs JOIN meters USING run_id ORDER BY first_seen_at"""


def execution(day, status, rows, time="02:00"):
    """The stats, log and meter rows of one."""
    begin, middle, end = ({"moment": f"{day} {time}:{second:02}"} for second in (0, 5, 9))
    return (
        [stat("begin", **begin), stat("end", status, 9000, **end)],
        [log(status, 6 if status == "failure" else 3, **middle)],
        [meter(rows, **middle)],
    )


def files_of(*executions):
    return [lines(*itertools.chain(*kind)) for kind in zip(*executions, strict=True)]


def both(second_day):
    files = files_of(execution("2026-03-14", "failure", 10), execution(second_day, "success", 20))
    return files, [
        ("2026-03-14", "2026-03-14", "failure", 1, 10, 4),
        (second_day, second_day, "success", 0, 20, 4),
    ]


@pytest.mark.parametrize("second_day", ["2026-03-15", "2026-09-14"])
def test_two_executions_in_one_import_are_two_runs(store, second_day):
    files, expected = both(second_day)
    for _ in range(2):
        store.load(*files)
        assert store.rows(RUNS) == expected
    (first, _), (second, pid) = store.rows("SELECT run_id, source_id FROM runs ORDER BY started_at")
    assert (second, pid) == (f"{first}~{second_day.replace('-', '')}T020000Z", "aB3xY9")


def test_logs_that_were_imported_before_the_stats_move_to_their_execution(store):
    files, expected = both("2026-03-15")
    for text in [*reversed(files), *files]:
        store.load(text)
    assert store.rows(RUNS) == expected
    assert store.rows(
        "SELECT message FROM logs JOIN runs USING run_id WHERE message = status ORDER BY ts"
    ) == [
        ("failure",),
        ("success",),
    ]


def test_rows_may_come_one_by_one_in_any_order(store):
    times = [("2026-03-14", "02:00"), ("2026-03-14", "02:05"), ("2026-09-14", "02:00")]
    executions = [execution(day, "failure", n, time) for n, (day, time) in enumerate(times)]
    rows = [row for one in executions for kind in one for row in kind]
    random.Random(0).shuffle(rows)
    for row in rows:
        store.load(lines(row))
    assert store.rows(RUNS) == [(day, day, "failure", 1, n, 4) for n, (day, _) in enumerate(times)]


def test_a_killed_execution_and_two_in_one_second_hide_behind_no_success(store):
    store.load(lines(stat("begin", moment="2026-03-13 02:00:00")))
    store.load(lines(stat("begin"), stat("end", "failure", 5), stat("begin"), stat("end", "success", 5)))
    assert store.rows("SELECT ended_at IS NULL ? 'open' : status FROM runs ORDER BY 1") == [
        ("failure",),
        ("open",),
        ("success",),
    ]


def test_a_job_of_several_days_stays_one_run(store):
    late = {"moment": "2026-03-17 02:00:00"}
    for row in log("a"), log("b", **late), stat("end", "success", 3 * 86_400_000, **late), stat("begin"):
        store.load(lines(row))
    assert store.rows("SELECT status, events_received FROM runs") == [("success", 4)]


def test_executions_that_an_earlier_release_merged_are_parted_by_importing_them_again(store, monkeypatch):
    files, expected = both("2026-09-14")
    with monkeypatch.context() as earlier:
        earlier.setattr(storing, "separate_reused_pids", lambda *_: None)
        store.load(*files)
    assert store.rows("SELECT count() FROM runs") == [(1,)]
    store.load(*files)
    assert store.rows(RUNS) == expected


def test_another_zone_does_not_make_another_execution(store):
    (stats, _, _), _ = both("2026-03-15")
    store.load(stats)
    refusals = put(store.warehouse, *Collected(store.file(stats), timezone="Asia/Tokyo").messages)
    assert ["--replace" in one.reason for one in refusals] == [True]
    assert store.rows("SELECT toHour(started_at) FROM runs") == [(2,), (2,)]


@pytest.mark.parametrize("erased", [0, 1])
def test_an_erased_execution_stays_erased_until_it_is_replaced(store, erased):
    files, expected = both("2026-03-15")
    store.load(*files)
    run_ids = [run_id for (run_id,) in store.rows("SELECT run_id FROM runs ORDER BY started_at")]
    tombstone_runs(store.warehouse, [run_ids[erased]])
    apply_tombstones(store.warehouse)
    store.load(*files, *files_of(execution("2026-03-16", "success", 30)))
    assert store.rows(RUNS) == [expected[1 - erased], ("2026-03-16", "2026-03-16", "success", 0, 30, 4)]
    tombstone_for_replacement(store.warehouse, run_ids[:1])
    apply_tombstones(store.warehouse)
    store.load(*files)
    assert store.rows(RUNS) == expected
    assert store.rows("SELECT run_id FROM runs ORDER BY started_at") == [(one,) for one in run_ids]


def test_one_execution_over_http_and_one_by_import(server, unique):
    def run(day, status):
        at = {"moment": f"{day} 02:00:00", "job": unique}
        return lines(stat("begin", **at), stat("end", status, 5, **at))

    assert server.request("/api/v1/raw/talend?timezone=UTC", run("2026-09-14", "success").encode())[0] == 200
    server.cli("import", "-", "--timezone", "UTC", input=run("2026-03-14", "failure"))
    assert server.rows(f"SELECT status FROM runs WHERE job = '{unique}' ORDER BY started_at") == [
        ("failure",),
        ("success",),
    ]
