"""Erasure has two halves: write tombstones, then `purge` whatever they name. Either can be repeated."""

from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.maintenance import tombstones
from runmeter_warehouse.maintenance.delete_from_watch import forget_runs, purge_watch
from runmeter_warehouse.maintenance.payload_search import PAYLOAD_KEY
from runmeter_warehouse.maintenance.record_copies import bury_copies, purge_copies
from runmeter_warehouse.maintenance.retention import BY_AGE
from runmeter_warehouse.maintenance.tombstones import FORMER, STATES, write_tombstones
from runmeter_warehouse.tables import literal_lists, moment, mutate, select_ids

_DERIVED = ("run_index", "step_folds", "meter_folds")


def delete_tombstoned(warehouse: Warehouse) -> list[str]:
    """Delete all that the tombstones name. Returns the runs that have had events since theirs."""
    if not warehouse.select("SELECT 1 FROM tombstones LIMIT 1"):
        return []
    _purge_events(warehouse)
    _purge_letters(warehouse)
    _extend_to_latecomers(warehouse)
    purged, survivors = _purge_runs(warehouse)
    if purge_copies(warehouse) or purged:
        tombstones.note_purge(warehouse)
    purge_watch(warehouse)
    return survivors


def _purge_events(warehouse: Warehouse) -> None:
    """Copies are found by their summaries, so that comes first."""
    key = "(run_id, emitter, seq)"
    buried = f"{key} IN (SELECT run_id, emitter, number FROM tombstones WHERE subject = 'event')"
    bury_copies(warehouse, buried)
    for keys in literal_lists(select_ids(warehouse, f"SELECT {key} FROM events WHERE {buried}")):
        mutate(warehouse, "events", "DELETE", f"{key} IN {keys}")
    for one in tombstones.read(warehouse, f"subject IN {BY_AGE}"):
        expired = f"received_at <= {moment(one.through)}"
        if one.subject == "summary":
            bury_copies(warehouse, expired)
        if one.subject == "refusals":
            mutate(warehouse, "refusals", "DELETE", expired)
        else:
            mutate(warehouse, "events", "DELETE", f"kind = '{one.subject}' AND {expired}")


def _purge_letters(warehouse: Warehouse) -> None:
    buried = f"{PAYLOAD_KEY} IN (SELECT number FROM tombstones WHERE subject = 'payload')"
    for ids in literal_lists(select_ids(warehouse, f"SELECT id FROM refusals WHERE {buried}")):
        mutate(warehouse, "refusals", "DELETE", f"id IN {ids}")
    arrivals = "SELECT id AS key, received_at AS at FROM refusals WHERE id IN {buried}"
    for through, ids in _still_stored(warehouse, "refusal", "number", arrivals):
        mutate(warehouse, "refusals", "DELETE", f"id IN {ids} AND received_at <= {through}")


def _extend_to_latecomers(warehouse: Warehouse) -> None:
    """A run that is erased for good also loses what slipped in while its tombstones were being written."""
    erased = f"""
        SELECT run_id FROM tombstones WHERE subject IN {STATES}
        GROUP BY run_id HAVING argMax(subject, through) != '{FORMER}'"""
    stored = warehouse.select(f"""
        SELECT run_id, toUnixTimestamp64Micro(max(at)) AS last FROM (
            SELECT run_id, received_at AS at FROM events WHERE run_id IN ({erased})
            UNION ALL SELECT run_id, last_received_at FROM run_folds WHERE run_id IN ({erased}))
        GROUP BY run_id""")
    # Asked again, since a new run may have taken an id meanwhile.
    known = tombstones.naming(warehouse, [row["run_id"] for row in stored])
    states = tombstones.states_of(known)
    covered = {one.run_id: one.through for one in known if one.subject == "run"}
    late = {
        run_id: row["last"]
        for row in stored
        if states[run_id := row["run_id"]].state != FORMER and row["last"] > covered.get(run_id, 0)
    }
    # One time for them all, since each time costs a rewrite of the tables.
    write_tombstones(warehouse, "run", [{"run_id": run_id} for run_id in late], max(late.values(), default=0))


def _purge_runs(warehouse: Warehouse) -> tuple[bool, list[str]]:
    """Returns whether there were any, and those that have had events since."""
    # The derived tables have no arrival times. Their rows are left over if the run has no events.
    orphans = " UNION ALL ".join(
        f"SELECT DISTINCT run_id FROM {table} WHERE run_id IN {{buried}}" for table in _DERIVED
    )
    arrivals = f"""
        SELECT run_id AS key, min(at) AS at FROM (
            SELECT run_id, received_at AS at FROM events WHERE run_id IN {{buried}}
            UNION ALL SELECT run_id, first_received_at FROM run_folds WHERE run_id IN {{buried}})
        GROUP BY run_id
        UNION ALL SELECT run_id, {moment(0)} FROM ({orphans})
        WHERE run_id NOT IN (SELECT run_id FROM events WHERE run_id IN {{buried}})"""
    groups = _still_stored(warehouse, "run", "run_id", arrivals)
    survivors = []
    for through, ids in groups:
        mutate(warehouse, "run_folds", "DELETE", f"run_id IN {ids} AND last_received_at <= {through}")
        forget_runs(warehouse, ids)
        for table in _DERIVED:
            mutate(warehouse, table, "DELETE", f"run_id IN {ids}")
        mutate(warehouse, "events", "DELETE", f"run_id IN {ids} AND received_at <= {through}")
        survivors += select_ids(warehouse, f"SELECT run_id FROM events WHERE run_id IN {ids}")
    return bool(groups), survivors


def _still_stored(warehouse: Warehouse, subject: str, key: str, arrivals: str) -> list[tuple[str, str]]:
    """Pairs of a tombstone's time and a list of keys, in SQL.

    `arrivals` selects `key` and `at` from a table; its `{buried}` stands for the tombstones' keys.
    """
    named = f"FROM tombstones WHERE subject = '{subject}'"
    groups = warehouse.select(f"""
        SELECT toUnixTimestamp64Micro(t.latest) AS through, groupUniqArray(a.key) AS keys
        FROM ({arrivals.format(buried=f"(SELECT {key} {named})")}) AS a
        JOIN (SELECT {key} AS key, max(through) AS latest {named} GROUP BY key) AS t ON t.key = a.key
        WHERE a.at <= t.latest GROUP BY t.latest""")
    return [(moment(group["through"]), keys) for group in groups for keys in literal_lists(group["keys"])]
