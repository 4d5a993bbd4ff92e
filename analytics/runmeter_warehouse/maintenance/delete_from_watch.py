"""Take erased runs, and copies of erased records, out of the watch's tables.

The watch also holds them in memory, and would write them back, so it checks inside `ErasureGuard.checking`.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from clickhouse_connect.driver.binding import format_query_value as quote

from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.maintenance import tombstones
from runmeter_warehouse.maintenance.record_copies import BLANK
from runmeter_warehouse.tables import data_tables, literal_lists, mutate, select_ids

_NOT_THE_WATCHS = ("events", "run_folds", "run_index", "step_folds", "meter_folds", "tombstones")
_BURIED = "SELECT run_id FROM tombstones WHERE subject = 'run'"
_STORED = f"SELECT run_id FROM run_folds WHERE run_id IN ({_BURIED})"
_WITH_COPIES = "SELECT run_id FROM tombstones WHERE subject = 'copies'"
_SUCCEEDED = "JSONExtractString(last_success.attempt, 'run_id')"
_JOB = "cityHash64(ifNull(job, ''), ifNull(project, ''), ifNull(context, ''))"
# From where a copy begins to the end of the text, and the same within a JSON string.
_COPY = quote(r'(?s)(?:\[*\{\s*"|\[+").*')
_COPY_IN_JSON = quote(r'(?:\[*\{\s*\\"|\[+\\")(?:[^"\\]|\\.)*')
_writing = threading.RLock()  # a check, or a purge of what checks write


class ErasureGuard:
    """Keeps a watch from writing back what was erased."""

    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse = warehouse
        self.last = 0

    @contextmanager
    def checking(self, forget: Callable[[], None]) -> Iterator[None]:
        """Around a check. `forget` must make the watch drop all that it holds in memory."""
        with _writing:
            if (last := tombstones.latest(self.warehouse, "purge")) != self.last:
                forget()
                self.last = last
            yield
            if tombstones.latest(self.warehouse, "purge") != last:  # by another process, or halfway
                forget()
                purge_watch(self.warehouse)


def purge_watch(warehouse: Warehouse) -> None:
    """Call it once the pipeline's tables are purged."""
    # Each step goes by what the next one removes, so that an interrupted purge can be finished.
    steps = (_purge_incidents, _purge_jobs, _purge_runs, _purge_copies)
    with _writing:
        if sum(step(warehouse) for step in steps):
            tombstones.note_purge(warehouse)


def forget_runs(warehouse: Warehouse, ids: str) -> None:
    """The runs in this SQL list, even if they have been sent again since. They are then judged afresh."""
    with _writing:
        _delete_incidents(warehouse, f"arrayExists(run -> run IN {ids}, run_ids)")
        for table in _tables_of_runs(warehouse):
            mutate(warehouse, table, "DELETE", f"run_id IN {ids}")
        tombstones.note_purge(warehouse)


def _tables_of_runs(warehouse: Warehouse) -> list[str]:
    """The watch's tables whose rows each belong to one run."""
    tables = data_tables(warehouse)
    return [name for name, columns in tables.items() if "run_id" in columns and name not in _NOT_THE_WATCHS]


def _gone(run_id: str) -> str:
    return f"{run_id} IN ({_BURIED}) AND {run_id} NOT IN ({_STORED})"


def _purge_incidents(warehouse: Warehouse) -> bool:
    return _delete_incidents(warehouse, f"arrayExists(run -> {_gone('run')}, run_ids)")


def _delete_incidents(warehouse: Warehouse, condition: str) -> bool:
    """An incident quotes several runs and has several versions, so it goes whole, with its alerts."""
    found = select_ids(warehouse, f"SELECT id FROM incident_records WHERE {condition}")
    for ids in literal_lists(found):
        quoted = rf"arrayExists(word -> word IN {ids}, extractAll(%s, '\\w+'))"
        mutate(warehouse, "outbox", "DELETE", quoted % "body")
        mutate(warehouse, "refusals", "DELETE", "source = 'outbox' AND " + quoted % "payload")
        mutate(warehouse, "incident_records", "DELETE", f"id IN {ids}")
    return bool(found)


def _purge_jobs(warehouse: Warehouse) -> bool:
    """A job goes with its last run."""
    if not warehouse.select(f"{_BURIED} LIMIT 1"):
        return False
    nameless = "SELECT job FROM watched_jobs WHERE job NOT IN (SELECT ifNull(job, '') FROM run_folds)"
    _delete_incidents(warehouse, f"job IN ({nameless}) AND empty(run_ids)")
    jobs = select_ids(
        warehouse,
        f"SELECT {_JOB} AS key FROM watched_jobs WHERE key NOT IN (SELECT {_JOB} FROM run_folds FINAL)",
    )
    for keys in literal_lists(jobs):
        mutate(warehouse, "watched_jobs", "DELETE", f"{_JOB} IN {keys}")
    successes = select_ids(warehouse, f"SELECT {_SUCCEEDED} AS run FROM watched_jobs WHERE {_gone('run')}")
    for ids in literal_lists(successes):
        blank = "UPDATE last_success = defaultValueOfArgumentType(last_success)"
        mutate(warehouse, "watched_jobs", blank, f"{_SUCCEEDED} IN {ids}")
    return bool(jobs or successes)


def _purge_runs(warehouse: Warehouse) -> bool:
    found = False
    for table in _tables_of_runs(warehouse):
        for ids in literal_lists(
            select_ids(warehouse, f"SELECT run_id FROM {table} WHERE {_gone('run_id')}")
        ):
            found |= mutate(warehouse, table, "DELETE", f"run_id IN {ids}")
    return found


def _purge_copies(warehouse: Warehouse) -> bool:
    """An incident stays open and an alert is still sent, without the message."""

    def blank(column: str, copy: str) -> str:
        return f"{column} = replaceRegexpAll({column}, {copy}, '{BLANK}')"

    found = False
    quoting = f"(match(summary, {_COPY}) OR match(findings, {_COPY_IN_JSON}))"
    of_runs = f"arrayExists(run -> run IN ({_WITH_COPIES}), run_ids)"
    for ids in literal_lists(
        select_ids(warehouse, f"SELECT id FROM incident_records WHERE {of_runs} AND {quoting}")
    ):
        change = f"UPDATE {blank('summary', _COPY)}, {blank('findings', _COPY_IN_JSON)}"
        found |= mutate(warehouse, "incident_records", change, f"id IN {ids}")
    quoting = f"run_id IN ({_WITH_COPIES}) AND match(body, {_COPY_IN_JSON})"
    for ids in literal_lists(select_ids(warehouse, f"SELECT run_id FROM outbox WHERE {quoting}")):
        found |= mutate(warehouse, "outbox", f"UPDATE {blank('body', _COPY_IN_JSON)}", f"run_id IN {ids}")
    return found
