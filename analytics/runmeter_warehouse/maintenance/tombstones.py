"""Tombstones name what is erased, so that it is deleted and never stored again. They hold no values.

Up to `through`, by time of arrival:
    run                            everything of the run `run_id`
    refusal                        the dead letter `number`
    refusals, or a kind of event   all of them, by retention
Whenever it arrives:
    event                          the event (`run_id`, `emitter`, `number`)
    copies                         the copies of records in the messages of the run `run_id`
    payload                        any dead letter whose payload has the hash `number`
    running run, ended run         the run `run_id`, last heard of at the time `number`, and its children
    former run                     the events of `run_id` up to the time `number`. The id is free again
    alias                          the children of a run that lasted from `number` to `through`, and whose
                                   alias has the hash `run_id`
Two subjects name nothing, and only tell other processes that something has changed:
    write                          one with each write of tombstones
    purge                          the time of the last deletion that concerned the watch
"""

import secrets
import time
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

from runmeter_schemas.identity import content_id
from runmeter_warehouse.connection import Row, Warehouse
from runmeter_warehouse.tables import literal_lists

RUNNING, ENDED, FORMER = STATES = ("running run", "ended run", "former run")
OF_RUNS = ("run", "event", "copies", "alias", *STATES)  # the subjects that have a `run_id`


class Tombstone(NamedTuple):
    subject: str
    run_id: str = ""
    emitter: int = 0
    number: int = 0
    through: int = 0  # in microseconds


class Erased(NamedTuple):
    """What became of a run id. Of its tombstones in `STATES`, the latest holds."""

    state: str
    last_ts: int
    at: int


def now() -> int:
    return time.time_ns() // 1000


def alias_key(alias: str) -> str:
    return content_id("alias", alias)


def write(warehouse: Warehouse, tombstones: Sequence[Tombstone]) -> None:
    if tombstones:
        _insert(warehouse, [*tombstones, Tombstone("write", number=secrets.randbits(63))])


def write_tombstones(
    warehouse: Warehouse, subject: str, keys: Sequence[Row], through: int | None = None
) -> None:
    """Each key gives those of `run_id`, `emitter` and `number` that the subject needs."""
    through = through or now()
    write(warehouse, [Tombstone(subject, **key, through=through) for key in keys])


def new_states(warehouse: Warehouse, states: Sequence[Tombstone]) -> list[Tombstone]:
    """These with a time that puts them after each run's present state, whatever clock wrote that."""
    before, at = states_of(naming(warehouse, [state.run_id for state in states])), now()
    return [
        state._replace(through=max(at, before[state.run_id].at + 1) if state.run_id in before else at)
        for state in states
    ]


def read(warehouse: Warehouse, condition: str) -> list[Tombstone]:
    with warehouse.client() as client:
        answer = client.query(
            "SELECT subject, run_id, emitter, number, max(toUnixTimestamp64Micro(through)) FROM tombstones "
            f"WHERE {condition} GROUP BY ALL ORDER BY ALL"
        )
        return [Tombstone(*row) for row in answer.result_rows]


def naming(warehouse: Warehouse, run_ids: Collection[str]) -> list[Tombstone]:
    """The tombstones that name any of these runs, or alias keys."""
    scopes = (f"subject IN {OF_RUNS} AND run_id IN {ids}" for ids in literal_lists(sorted(run_ids)))
    return [found for scope in scopes for found in read(warehouse, scope)]


def states_of(tombstones: Iterable[Tombstone]) -> dict[str, Erased]:
    in_order = sorted((row for row in tombstones if row.subject in STATES), key=lambda row: row.through)
    return {row.run_id: Erased(row.subject, row.number, row.through) for row in in_order}


def keys_sql(subject: str, key: str = "run_id") -> str:
    """A subquery for what the tombstones of a subject name."""
    return f"(SELECT {key} FROM tombstones WHERE subject = '{subject}')"


def version(warehouse: Warehouse) -> int:
    """A number that changes whenever tombstones are written."""
    [row] = warehouse.select("SELECT sum(number) AS sum FROM tombstones WHERE subject = 'write'")
    return int(row["sum"])


def latest(warehouse: Warehouse, subject: str) -> int:
    """The `through` of a subject that has no key, or 0."""
    return next((row.through for row in read(warehouse, f"subject = '{subject}'")), 0)


def note_deletion(warehouse: Warehouse) -> None:
    """Tell the watch, in any process, to drop what it holds in memory."""
    _insert(warehouse, [Tombstone("purge", through=max(now(), latest(warehouse, "purge") + 1))])


def _insert(warehouse: Warehouse, tombstones: Sequence[Tombstone]) -> None:
    kinds = (pa.string(), pa.string(), pa.int64(), pa.int64(), pa.timestamp("us", "UTC"))
    rows = pa.array(tombstones, pa.struct(zip(Tombstone._fields, kinds, strict=True)))
    warehouse.insert("tombstones", pa.Table.from_struct_array(rows))
