"""The store's half of a rebuild: clear runs' aggregates, and read their events to fold again."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from runmeter_schemas.events import Event, RunHeader
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.tables import DERIVED_TABLES, literal_lists, mutate

EVENTS_AT_ONCE = 100_000
_NO_SET = "bitmapBuild(emptyArrayUInt64())"
# A run's header is stored nowhere else, so its row stays, with values that any event overrules.
# Nor is `heard_by_emitter`, since a repeated event keeps only its last arrival.
_BLANK_RUN = f"""UPDATE parameters = NULL, code = NULL, started_at = NULL,
    ending = ({-(2**63)}, 0, '', -1, ''), first_error = ({2**63 - 1}, 0, ''),
    first_seen_at = last_seen_at, first_received_at = last_received_at,
    event_set = {_NO_SET}, error_set = {_NO_SET}, warning_set = {_NO_SET},
    hashed_events = [], sent_by_emitter = map(), dropped_by_emitter = map()"""


def runs_by_wholeness(warehouse: Warehouse, run_ids: Sequence[str] | None) -> tuple[list[str], list[str]]:
    """Of these runs, or of all: those whose counted events are all still stored, and the others."""
    scopes = ["1"] if run_ids is None else [f"run_id IN {ids}" for ids in literal_lists(run_ids)]
    whole: list[str] = []
    partial: list[str] = []
    for scope in scopes:
        for row in warehouse.select(f"""
            SELECT run_id, sum(stored) >= sum(counted) AS whole FROM (
                SELECT run_id, count() AS stored, 0 AS counted FROM events FINAL WHERE {scope} GROUP BY run_id
                UNION ALL
                SELECT run_id, 0, groupBitmapMerge(event_set) + uniqExactArray(hashed_events)
                FROM run_folds WHERE {scope} GROUP BY run_id)
            GROUP BY run_id ORDER BY run_id"""):
            (whole if row["whole"] else partial).append(row["run_id"])
    return whole, partial


def reset_and_read(warehouse: Warehouse, run_ids: Sequence[str]) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Clear these runs' aggregates, then yield their headers and events, a bounded share at a time.

    Workers write events before aggregates, so whatever this clears of theirs is also yielded.
    """
    for ids in literal_lists(run_ids):
        mutate(warehouse, "run_folds", _BLANK_RUN, f"run_id IN {ids}")
        for table in DERIVED_TABLES:
            mutate(warehouse, table, "DELETE", f"run_id IN {ids}")
        for share in warehouse.select(f"""
            SELECT groupArray(run_id) AS run_ids, intDiv(max(size), {EVENTS_AT_ONCE}) + 1 AS slices FROM (
                SELECT run_id, count() AS size, sum(size) OVER (ORDER BY run_id) AS reached
                FROM events WHERE run_id IN {ids} GROUP BY run_id)
            GROUP BY intDiv(reached, {EVENTS_AT_ONCE})"""):
            for some in literal_lists(share["run_ids"]):
                yield from _read(warehouse, some, share["slices"])
        _index_open_runs(warehouse, ids)


def _index_open_runs(warehouse: Warehouse, ids: str) -> None:
    """Writing their rows again gives `run_index` the times at which they were last heard from."""
    folds = f"FROM run_folds WHERE run_id IN {ids}"
    unended = f"SELECT run_id {folds} GROUP BY run_id HAVING max(ending).status = ''"
    with warehouse.writing(), warehouse.client() as client:
        client.command(f"INSERT INTO run_folds SELECT * FROM run_folds WHERE run_id IN ({unended})")


def _read(warehouse: Warehouse, ids: str, slices: int) -> Iterator[tuple[pa.Table, pa.Table]]:
    header = ", ".join(f"max({name}) AS {name}" for name in RunHeader.__struct_fields__[1:])
    event = ", ".join(Event.__struct_fields__)
    with warehouse.client() as client:
        headers = client.query_arrow(
            f"SELECT run_id, {header} FROM run_folds WHERE run_id IN {ids} GROUP BY run_id", use_strings=True
        )
        for number in range(slices):
            events = client.query_arrow(
                f"""SELECT * REPLACE (toString(kind) AS kind) FROM (
                    SELECT run_id, emitter, {event}, received_at FROM events FINAL
                    WHERE run_id IN {ids} AND cityHash64(emitter, seq) % {slices} = {number})""",
                use_strings=True,
            )
            yield headers, events
