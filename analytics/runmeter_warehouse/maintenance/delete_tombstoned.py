"""The second half of an erasure: delete what tombstones name. It can be interrupted and repeated."""

from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.maintenance import tombstones
from runmeter_warehouse.maintenance.delete_from_watch import delete_from_watch, delete_runs_from_watch
from runmeter_warehouse.maintenance.payload_search import PAYLOAD_KEY
from runmeter_warehouse.maintenance.record_copies import blank_copies, tombstone_copies
from runmeter_warehouse.maintenance.retention import BY_AGE
from runmeter_warehouse.maintenance.tombstones import FORMER, STATES, keys_sql, write_tombstones
from runmeter_warehouse.tables import DERIVED_TABLES, literal_lists, moment, mutate, mutate_by_key, select_ids


def delete_tombstoned(warehouse: Warehouse) -> list[str]:
    """Delete all that the tombstones name. Returns the runs that have had events since theirs."""
    if not warehouse.select("SELECT 1 FROM tombstones LIMIT 1"):
        return []
    _delete_events(warehouse)
    _delete_dead_letters(warehouse)
    _extend_to_late_events(warehouse)
    deleted, survivors = _delete_runs(warehouse)
    if blank_copies(warehouse) or deleted:
        tombstones.note_deletion(warehouse)
    delete_from_watch(warehouse)
    return survivors


def _delete_events(warehouse: Warehouse) -> None:
    """Copies are found by their summaries, so their tombstones come first."""
    key = "(run_id, emitter, seq)"
    named = f"{key} IN {keys_sql('event', 'run_id, emitter, number')}"
    tombstone_copies(warehouse, named)
    mutate_by_key(warehouse, "events", "DELETE", key, named)
    for expiry in tombstones.read(warehouse, f"subject IN {BY_AGE}"):
        expired = f"received_at <= {moment(expiry.through)}"
        if expiry.subject == "summary":
            tombstone_copies(warehouse, expired)
        if expiry.subject == "refusals":
            mutate(warehouse, "refusals", "DELETE", expired)
        else:
            mutate(warehouse, "events", "DELETE", f"kind = '{expiry.subject}' AND {expired}")


def _delete_dead_letters(warehouse: Warehouse) -> None:
    mutate_by_key(warehouse, "refusals", "DELETE", "id", f"{PAYLOAD_KEY} IN {keys_sql('payload', 'number')}")
    arrivals = (
        f"SELECT id AS key, received_at AS at FROM refusals WHERE id IN {keys_sql('refusal', 'number')}"
    )
    for through, ids in _still_stored(warehouse, "refusal", "number", arrivals):
        mutate(warehouse, "refusals", "DELETE", f"id IN {ids} AND received_at <= {through}")


def _extend_to_late_events(warehouse: Warehouse) -> None:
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
    covered = {row.run_id: row.through for row in known if row.subject == "run"}
    late = {
        run_id: row["last"]
        for row in stored
        if states[run_id := row["run_id"]].state != FORMER and row["last"] > covered.get(run_id, 0)
    }
    # One time for them all, since each time costs a rewrite of the tables.
    write_tombstones(warehouse, "run", [{"run_id": run_id} for run_id in late], max(late.values(), default=0))


def _delete_runs(warehouse: Warehouse) -> tuple[bool, list[str]]:
    """Returns whether there were any, and those that have had events since."""
    named = keys_sql("run")
    # The derived tables have no arrival times. Their rows are left over if the run has no events.
    orphans = " UNION ALL ".join(
        f"SELECT DISTINCT run_id FROM {table} WHERE run_id IN {named}" for table in DERIVED_TABLES
    )
    arrivals = f"""
        SELECT run_id AS key, min(at) AS at FROM (
            SELECT run_id, received_at AS at FROM events WHERE run_id IN {named}
            UNION ALL SELECT run_id, first_received_at FROM run_folds WHERE run_id IN {named})
        GROUP BY run_id
        UNION ALL SELECT run_id, {moment(0)} FROM ({orphans})
        WHERE run_id NOT IN (SELECT run_id FROM events WHERE run_id IN {named})"""
    groups = _still_stored(warehouse, "run", "run_id", arrivals)
    survivors = []
    for through, ids in groups:
        mutate(warehouse, "run_folds", "DELETE", f"run_id IN {ids} AND last_received_at <= {through}")
        delete_runs_from_watch(warehouse, ids)
        for table in DERIVED_TABLES:
            mutate(warehouse, table, "DELETE", f"run_id IN {ids}")
        mutate(warehouse, "events", "DELETE", f"run_id IN {ids} AND received_at <= {through}")
        survivors += select_ids(warehouse, f"SELECT run_id FROM events WHERE run_id IN {ids}")
    return bool(groups), survivors


def _still_stored(warehouse: Warehouse, subject: str, key: str, arrivals: str) -> list[tuple[str, str]]:
    """Pairs of a tombstone's time and a list of keys, in SQL.

    `arrivals` selects `key` and `at` of the stored rows that the subject's tombstones name.
    """
    groups = warehouse.select(f"""
        SELECT toUnixTimestamp64Micro(t.latest) AS through, groupUniqArray(a.key) AS keys
        FROM ({arrivals}) AS a
        JOIN (SELECT {key} AS key, max(through) AS latest FROM tombstones
            WHERE subject = '{subject}' GROUP BY key) AS t ON t.key = a.key
        WHERE a.at <= t.latest GROUP BY t.latest""")
    return [(moment(group["through"]), keys) for group in groups for keys in literal_lists(group["keys"])]
