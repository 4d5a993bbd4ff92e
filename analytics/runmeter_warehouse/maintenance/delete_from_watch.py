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
from runmeter_warehouse.tables import (
    DERIVED_TABLES,
    data_tables,
    literal_lists,
    mutate,
    mutate_by_key,
    select_ids,
)

_NOT_THE_WATCHS = ("events", "run_folds", "tombstones", *DERIVED_TABLES)
_ERASED = tombstones.keys_sql("run")
_WITH_COPIES = tombstones.keys_sql("copies")
_SUCCEEDED = "JSONExtractString(last_success.attempt, 'run_id')"
_JOB = "cityHash64(ifNull(job, ''), ifNull(project, ''), ifNull(context, ''))"
# From where a copy begins to the end of the text, and the same within a JSON string.
_COPY = quote(r'(?s)(?:\[*\{\s*"|\[+").*')
_COPY_IN_JSON = quote(r'(?:\[*\{\s*\\"|\[+\\")(?:[^"\\]|\\.)*')
_writing = threading.RLock()  # a check, or a deletion of what checks write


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
                delete_from_watch(self.warehouse)


def delete_from_watch(warehouse: Warehouse) -> None:
    """Call it once the erased rows have left the pipeline's tables."""
    # Each step goes by what the next one removes, so that an interrupted deletion can be finished.
    with _writing:
        found = _delete_incidents(warehouse, f"arrayExists(run -> {_gone('run')}, run_ids)")
        found |= _delete_jobs(warehouse)
        for table in _tables_of_runs(warehouse):
            found |= mutate_by_key(warehouse, table, "DELETE", "run_id", _gone("run_id"))
        if _blank_copies(warehouse) or found:
            tombstones.note_deletion(warehouse)


def delete_runs_from_watch(warehouse: Warehouse, ids: str) -> None:
    """The runs in this SQL list, even if they have been sent again since. They are then judged afresh."""
    with _writing:
        _delete_incidents(warehouse, f"arrayExists(run -> run IN {ids}, run_ids)")
        for table in _tables_of_runs(warehouse):
            mutate(warehouse, table, "DELETE", f"run_id IN {ids}")
        tombstones.note_deletion(warehouse)


def _tables_of_runs(warehouse: Warehouse) -> list[str]:
    """The watch's tables whose rows each belong to one run."""
    tables = data_tables(warehouse)
    return [name for name, columns in tables.items() if "run_id" in columns and name not in _NOT_THE_WATCHS]


def _gone(run_id: str) -> str:
    """SQL for whether a run has a tombstone and has not been stored again."""
    return (
        f"{run_id} IN {_ERASED} AND {run_id} NOT IN (SELECT run_id FROM run_folds WHERE run_id IN {_ERASED})"
    )


def _delete_incidents(warehouse: Warehouse, condition: str) -> bool:
    """An incident quotes several runs and has several versions, so it goes whole, with its alerts."""
    found = select_ids(warehouse, f"SELECT id FROM incident_records WHERE {condition}")
    for ids in literal_lists(found):
        quoted = rf"arrayExists(word -> word IN {ids}, extractAll(%s, '\\w+'))"
        mutate(warehouse, "outbox", "DELETE", quoted % "body")
        mutate(warehouse, "refusals", "DELETE", "source = 'outbox' AND " + quoted % "payload")
        mutate(warehouse, "incident_records", "DELETE", f"id IN {ids}")
    return bool(found)


def _delete_jobs(warehouse: Warehouse) -> bool:
    """A job goes with its last run."""
    if not warehouse.select(f"SELECT 1 FROM {_ERASED} LIMIT 1"):
        return False
    runless = "SELECT job FROM watched_jobs WHERE job NOT IN (SELECT ifNull(job, '') FROM run_folds)"
    _delete_incidents(warehouse, f"job IN ({runless}) AND empty(run_ids)")
    found = mutate_by_key(
        warehouse, "watched_jobs", "DELETE", _JOB, f"{_JOB} NOT IN (SELECT {_JOB} FROM run_folds FINAL)"
    )
    blank = "UPDATE last_success = defaultValueOfArgumentType(last_success)"
    return mutate_by_key(warehouse, "watched_jobs", blank, _SUCCEEDED, _gone(_SUCCEEDED)) or found


def _blank_copies(warehouse: Warehouse) -> bool:
    """An incident stays open and an alert is still sent, without the message."""

    def blank(column: str, copy: str) -> str:
        return f"{column} = replaceRegexpAll({column}, {copy}, '{BLANK}')"

    quoting = f"""arrayExists(run -> run IN {_WITH_COPIES}, run_ids)
        AND (match(summary, {_COPY}) OR match(findings, {_COPY_IN_JSON}))"""
    change = f"UPDATE {blank('summary', _COPY)}, {blank('findings', _COPY_IN_JSON)}"
    found = mutate_by_key(warehouse, "incident_records", change, "id", quoting)
    quoting = f"run_id IN {_WITH_COPIES} AND match(body, {_COPY_IN_JSON})"
    change = f"UPDATE {blank('body', _COPY_IN_JSON)}"
    return mutate_by_key(warehouse, "outbox", change, "run_id", quoting) or found
