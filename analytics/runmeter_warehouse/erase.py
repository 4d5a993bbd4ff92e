"""Erasure has two halves: write tombstones, then `purge` whatever they name. Either can be repeated."""

import time
from collections.abc import Sequence

import pyarrow as pa
from clickhouse_connect.driver.binding import format_query_value

from runmeter_warehouse.connection import Row, Warehouse
from runmeter_warehouse.tables import data_tables, literal_lists, moment, mutate

# The run that a refused JSON message or flat event names.
_RUN_OF_PAYLOAD = r'(?:"run_id"|"run"\s*:\s*\{\s*"id")\s*:\s*("(?:[^"\\]|\\.)*")'


def tombstones_since(warehouse: Warehouse, received_at: int) -> pa.Table:
    """Those that can concern something received at this time or later."""
    with warehouse.client() as client:
        return client.query_arrow(
            "SELECT toString(t.subject) AS subject, run_id, emitter, number, "
            "toUnixTimestamp64Micro(t.through) AS through "
            f"FROM tombstones AS t WHERE t.through >= {moment(received_at)}",
            use_strings=True,
        )


def bury(warehouse: Warehouse, subject: str, keys: Sequence[Row], through: int | None = None) -> None:
    """Each key gives those of `run_id`, `emitter` and `number` that the subject needs."""
    times = pa.array([through or time.time_ns() // 1000] * len(keys), pa.timestamp("us", "UTC"))
    columns = {name: [key[name] for key in keys] for name in keys[0]} if keys else {}
    warehouse.insert("tombstones", pa.table({"subject": [subject] * len(keys), "through": times, **columns}))


def bury_runs(warehouse: Warehouse, run_ids: Sequence[str]) -> None:
    """With the dead letters that name them."""
    bury(warehouse, "run", [{"run_id": run_id} for run_id in run_ids])
    named = f"JSONExtractString(extract(payload, {format_query_value(_RUN_OF_PAYLOAD)}))"
    for ids in literal_lists(run_ids):
        # In Avro, the id and its length follow a prefix of 10 bytes.
        in_avro = f"arrayExists(run -> position(payload, run) IN (12, 13), {ids})"
        bury_refusals(warehouse, f"{named} IN {ids} OR (startsWith(payload, '\\xC3\\x01') AND {in_avro})")


def bury_refusals(warehouse: Warehouse, condition: str) -> None:
    bury(warehouse, "refusal", warehouse.select(f"SELECT id AS number FROM refusals WHERE {condition}"))


def purge(warehouse: Warehouse) -> list[str]:
    """Delete all that the tombstones name. Returns the erased runs that have had events since."""
    _purge_by_key(warehouse, "event", "events", "(run_id, emitter, seq)", "(run_id, emitter, number)")
    _purge_by_key(warehouse, "refusal", "refusals", "id", "number")
    for row in warehouse.select(
        "SELECT subject, toUnixTimestamp64Micro(max(through)) AS at FROM tombstones "
        "WHERE subject NOT IN ('run', 'event', 'refusal') GROUP BY subject"
    ):
        expired = f"received_at <= {moment(row['at'])}"
        if row["subject"] == "refusals":
            mutate(warehouse, "refusals", "DELETE", expired)
        else:
            mutate(warehouse, "events", "DELETE", f"kind = '{row['subject']}' AND {expired}")
    return _purge_runs(warehouse)


def _still_stored(warehouse: Warehouse, subject: str, key: str, arrivals: str) -> list[Row]:
    """`arrivals` selects `key` and `at` from a table; its `{buried}` stands for the tombstones' keys."""
    tombstones = f"FROM tombstones WHERE subject = '{subject}'"
    return warehouse.select(f"""
        SELECT toUnixTimestamp64Micro(t.latest) AS through, groupUniqArray(a.key) AS keys
        FROM ({arrivals.format(buried=f"(SELECT {key} {tombstones})")}) AS a
        JOIN (SELECT {key} AS key, max(through) AS latest {tombstones} GROUP BY key) AS t ON t.key = a.key
        WHERE a.at <= t.latest GROUP BY t.latest""")


def _purge_by_key(warehouse: Warehouse, subject: str, table: str, key: str, tombstone_key: str) -> None:
    arrivals = f"SELECT {key} AS key, received_at AS at FROM {table} WHERE {key} IN {{buried}}"
    for group in _still_stored(warehouse, subject, tombstone_key, arrivals):
        for keys in literal_lists(group["keys"]):
            mutate(
                warehouse, table, "DELETE", f"{key} IN {keys} AND received_at <= {moment(group['through'])}"
            )


def _purge_runs(warehouse: Warehouse) -> list[str]:
    others = [
        table
        for table, columns in data_tables(warehouse).items()
        if "run_id" in columns and table not in ("tombstones", "run_folds", "events")
    ]
    # The other tables have no arrival times. Their rows are left over if the run has no events.
    orphans = " UNION ALL ".join(
        f"SELECT DISTINCT run_id FROM {table} WHERE run_id IN {{buried}}" for table in others
    )
    arrivals = f"""
        SELECT run_id AS key, min(at) AS at FROM (
            SELECT run_id, received_at AS at FROM events WHERE run_id IN {{buried}}
            UNION ALL SELECT run_id, first_received_at FROM run_folds WHERE run_id IN {{buried}})
        GROUP BY run_id
        UNION ALL SELECT run_id, {moment(0)} FROM ({orphans})
        WHERE run_id NOT IN (SELECT run_id FROM events WHERE run_id IN {{buried}})"""
    survivors = []
    for group in _still_stored(warehouse, "run", "run_id", arrivals):
        through = moment(group["through"])
        for ids in literal_lists(group["keys"]):
            mutate(warehouse, "run_folds", "DELETE", f"run_id IN {ids} AND last_received_at <= {through}")
            _purge_incidents(warehouse, ids)
            for table in others:
                mutate(warehouse, table, "DELETE", f"run_id IN {ids}")
            mutate(warehouse, "events", "DELETE", f"run_id IN {ids} AND received_at <= {through}")
            survivors += warehouse.select(f"SELECT DISTINCT run_id FROM events WHERE run_id IN {ids}")
    return [row["run_id"] for row in survivors]


def _purge_incidents(warehouse: Warehouse, run_ids: str) -> None:
    """An incident quotes several runs and has several versions, so it goes whole."""
    found = warehouse.select(
        f"SELECT DISTINCT id FROM incident_records WHERE arrayExists(run -> run IN {run_ids}, run_ids)"
    )
    for ids in literal_lists([row["id"] for row in found]):
        mutate(warehouse, "incident_records", "DELETE", f"id IN {ids}")
