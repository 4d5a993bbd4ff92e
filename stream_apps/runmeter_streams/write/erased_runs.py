"""Tell the rest of an erased run, and its late children, from a new run that has the same id."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import polars as pl
from polars import col

from runmeter_schemas.identity import derived_id, is_random_id
from runmeter_streams.decode.batch import Batch
from runmeter_warehouse import records
from runmeter_warehouse.connection import Row, Warehouse
from runmeter_warehouse.maintenance.tombstone_runs import stored_runs
from runmeter_warehouse.maintenance.tombstones import ENDED, FORMER, RUNNING, Erased, Tombstone, alias_key

LINKS = ("parent_id", "root_id")
ALIAS_LINKS = ("parent_alias", "root_alias")
_TAIL_US = 3600 * 10**6  # how long after its end a run's other processes may still report
_CLOCKS_DIFFER_US = 60 * 10**6


def keep_other_jobs_apart(batch: Batch, warehouse: Warehouse, erased: Collection[str]) -> bool:
    """A job that shared an erased run's id goes on as `<id>~<job>`. Returns whether any header changed."""
    claims = batch.headers.with_row_index().filter(col("run_id").is_in(list(erased)))
    wanted = [
        (number, derived_id(run_id, name))
        for number, run_id, *names in claims.select("index", "run_id", "job", "project", "context").rows()
        for name in filter(None, names)
    ]
    stored = {run["run_id"] for run in stored_runs(warehouse, {run_id for _, run_id in wanted})}
    if new_ids := {number: run_id for number, run_id in wanted if run_id in stored}:
        new_id = pl.row_index().replace_strict(new_ids, default=None, return_dtype=pl.String)
        batch.headers = batch.headers.with_columns(run_id=pl.coalesce(new_id, "run_id"))
    return bool(new_ids)


def describe_runs(events: pl.DataFrame) -> dict[str, Row]:
    """Each run of these events, which have their headers' fields."""
    is_end = col("kind") == "run_end"
    runs = events.group_by("run_id").agg(
        col("source_id", "alias", *LINKS, *ALIAS_LINKS).max(),
        first=col("ts").min(),
        last=col("ts").max(),
        running=~is_end.any(),
        starts=col("ts").filter(col("kind") == "run_start"),
        ends=col("ts").filter(is_end),
    )
    return {run["run_id"]: run for run in runs.iter_rows(named=True)}


def next_states(runs: Mapping[str, Row], states: Mapping[str, Erased]) -> Iterator[Tombstone]:
    """For the erased runs that these events show to have ended, or to have left their id to another."""
    for run_id in runs.keys() & states.keys():
        run, (state, last_ts, at) = runs[run_id], states[run_id]
        # A tool may use its own id again, such as a process id, and the run's id is made from that.
        if state == FORMER or (is_random_id(run_id) and not run["source_id"]):
            continue
        signs = [ts for ts in run["starts"] if ts > last_ts]
        if state == ENDED:
            signs += [ts for ts in run["ends"] if ts > max(at, last_ts)]
            signs += [run["last"]] if run["last"] > max(at, last_ts + _TAIL_US) else []
        if signs:
            old_until = min(signs) - 1 if state == RUNNING else min(min(signs) - 1, max(at, last_ts))
            yield Tombstone(FORMER, run_id, number=old_until)
        elif state == RUNNING and run["ends"]:
            yield Tombstone(ENDED, run_id, number=max(last_ts, run["last"]))


def late_children(
    warehouse: Warehouse, runs: Mapping[str, Row], states: Mapping[str, Erased], aliases: Sequence[Tombstone]
) -> set[str]:
    """Of these runs, those below an erased one. A run that has tombstones of its own goes by them."""
    unknown = {run_id: run for run_id, run in runs.items() if run_id not in states}
    found = {
        run_id
        for run_id, run in unknown.items()
        for link in LINKS
        if run[link] in states and belongs_to_erased(run[link], states[run[link]], run["first"])
    }
    if aliases:
        living = [run for run_id, run in runs.items() if run_id in unknown or states[run_id].state == FORMER]
        found |= set(_children_by_alias(warehouse, list(unknown.values()), living, aliases))
    below = defaultdict(list)
    for run_id, run in unknown.items():
        for link in LINKS:
            below[run[link]].append(run_id)
    level = set(found)
    while level := {child for run_id in level for child in below[run_id]} - found:
        found |= level
    return found


def belongs_to_erased(run_id: str, erased: Erased, began: int) -> bool:
    """Whether a child or a dead letter that names this id is the erased run's, and not a later one's."""
    is_of_a_later_run = erased.state == ENDED and not is_random_id(run_id) and began > erased.at
    return erased.state != FORMER and not is_of_a_later_run


def _children_by_alias(
    warehouse: Warehouse, runs: Sequence[Row], living: Sequence[Row], aliases: Sequence[Tombstone]
) -> Iterator[str]:
    """Where several runs declare an alias, the one that began nearest in time is meant, as in `run_links`."""
    spans = defaultdict(list)
    for span in aliases:
        spans[span.run_id].append(span)
    suspects = [
        (run, alias, span.number)
        for run in runs
        for alias in filter(None, (run[link] for link in ALIAS_LINKS))
        for span in spans[alias_key(alias)]
        if span.number - _CLOCKS_DIFFER_US <= run["first"] <= span.through
    ]
    wanted = (alias for _, alias, _ in suspects)
    declared = [*living, *records.look_up(warehouse, Row, "alias_beginnings", wanted)]
    beginnings = defaultdict(list)
    for run in declared:
        beginnings[run["alias"]].append(run["first"])
    for run, alias, began in suspects:
        if all(abs(other - run["first"]) > abs(began - run["first"]) for other in beginnings[alias]):
            yield run["run_id"]
