"""Write the tombstones of whole runs."""

from collections.abc import Collection, Iterator, Mapping

from runmeter_warehouse.connection import Row, Warehouse
from runmeter_warehouse.maintenance import tombstones
from runmeter_warehouse.maintenance.dead_letters import tombstone_dead_letters
from runmeter_warehouse.maintenance.payload_search import named_run
from runmeter_warehouse.maintenance.tombstones import ENDED, FORMER, RUNNING, Tombstone, alias_key
from runmeter_warehouse.tables import literal_lists, moment, select_ids

# A run that has not ended is taken to start children for this long after its erasure.
_RUNS_ON_US = 24 * 3600 * 10**6


def with_descendants(warehouse: Warehouse, run_ids: Collection[str]) -> set[str]:
    """These runs and every stored run below them, at any depth."""
    found, level = set(run_ids), set(run_ids)
    while level:
        level = {child for ids in literal_lists(level) for child in _children(warehouse, ids)} - found
        found |= level
    return found


def stored_runs(warehouse: Warehouse, run_ids: Collection[str]) -> list[Row]:
    """Their `run_id` and `job`, whether they are `running`, and the `first` and `last` events' times."""
    query = """
        SELECT run_id, job, status = 'running' AS running,
            toUnixTimestamp64Micro(first_seen_at) AS first, toUnixTimestamp64Micro(last_seen_at) AS last
        FROM run_facts WHERE run_id IN """
    return [run for ids in literal_lists(run_ids) for run in warehouse.select(query + ids)]


def tombstone_runs(warehouse: Warehouse, run_ids: Collection[str], arriving: Mapping[str, Row] = {}) -> int:
    """For good, with their descendants and the dead letters that name any. Returns how many were stored.

    `arriving` describes those that are not stored, as `stored_runs` would, and with their `alias`.
    """
    done: set[str] = set()
    stored = 0
    # Again, since a child may have been stored while its parent's tombstone was being written.
    while tree := with_descendants(warehouse, {*run_ids, *done}) - done:
        now = tombstones.now()
        runs = {run["run_id"]: run for run in stored_runs(warehouse, tree)}
        stored += len(runs)
        unknown = {"running": True, "first": now, "last": now}
        runs |= {run_id: arriving.get(run_id, unknown) for run_id in tree - runs.keys()}
        states = [
            Tombstone(RUNNING if run["running"] else ENDED, run_id, number=run["last"])
            for run_id, run in runs.items()
        ]
        lasting = [*tombstones.new_states(warehouse, states), *_alias_tombstones(warehouse, runs, now)]
        tombstones.write(warehouse, [*lasting, *_up_to(tree, now)])
        done |= tree
    tombstone_dead_letters(warehouse, lambda row: named_run(row["payload"]) in done)
    return stored


def tombstone_for_replacement(warehouse: Warehouse, run_ids: Collection[str]) -> int:
    """Only what has arrived so far of these runs, which may then be sent again even if they were erased.

    The later runs of a tool that used its id again are named `<id>~<start>`, and go too.
    """
    replaced = set(run_ids)
    for ids in literal_lists(run_ids):
        for table in ("run_folds", "tombstones"):
            later = f"SELECT run_id FROM {table} WHERE splitByChar('~', run_id)[1] IN {ids}"
            replaced.update(select_ids(warehouse, later))
    freed = tombstones.new_states(warehouse, [Tombstone(FORMER, run_id) for run_id in replaced])
    tombstones.write(warehouse, [*freed, *_up_to(replaced, tombstones.now())])
    return len(replaced)


def tombstone_runs_until(warehouse: Warehouse, through: int) -> None:
    """Those whose last event arrived by then. Each id stays free for what happens afterwards."""
    # A clock that was far ahead must not shut out the id's next run.
    last_ts = {
        row["run_id"]: row["last"]
        for row in warehouse.select(f"""
            SELECT run_id, toUnixTimestamp64Micro(least(max(last_seen_at), {moment(through)})) AS last
            FROM run_folds GROUP BY run_id HAVING max(last_received_at) <= {moment(through)}""")
    }
    if last_ts:
        tombstone_dead_letters(
            warehouse, lambda row: row["received_at"] <= through and named_run(row["payload"]) in last_ts
        )
        former = [Tombstone(FORMER, run_id, number=last) for run_id, last in last_ts.items()]
        tombstones.write(warehouse, [*tombstones.new_states(warehouse, former), *_up_to(last_ts, through)])


def _up_to(run_ids: Collection[str], through: int) -> list[Tombstone]:
    return [Tombstone("run", run_id, through=through) for run_id in run_ids]


def _alias_tombstones(warehouse: Warehouse, runs: Mapping[str, Row], now: int) -> Iterator[Tombstone]:
    declared = [(run_id, run["alias"]) for run_id, run in runs.items() if run.get("alias")]
    declared += [pair for ids in literal_lists(runs) for pair in _aliases(warehouse, ids)]
    for run_id, alias in declared:
        run = runs[run_id]
        until = max(run["last"], now) + _RUNS_ON_US if run["running"] else run["last"]
        yield Tombstone("alias", alias_key(alias), number=run["first"], through=until)


def _aliases(warehouse: Warehouse, ids: str) -> list[tuple[str, str]]:
    """Pairs of a run and an alias that it or one of its steps declares."""
    selects = (
        f"SELECT (run_id, alias) FROM {table} WHERE run_id IN {ids} AND alias IS NOT NULL"
        for table in ("run_folds", "step_folds")
    )
    return [pair for query in selects for pair in select_ids(warehouse, query)]


def _children(warehouse: Warehouse, ids: str) -> list[str]:
    """With the runs that name one of these as their root, since the runs between may be missing."""
    query = f"SELECT run_id FROM run_folds WHERE parent_id IN {ids} OR root_id IN {ids}"
    if _aliases(warehouse, ids):
        query += f"""
            UNION ALL SELECT run_id FROM run_links
            WHERE parent_id IN {ids}
                    AND run_id NOT IN (SELECT run_id FROM run_folds WHERE parent_id != run_id)
                OR root_id IN {ids} AND run_id NOT IN (SELECT run_id FROM run_folds WHERE root_id != '')"""
    return select_ids(warehouse, query)
