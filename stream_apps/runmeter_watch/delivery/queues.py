"""The `outbox` table, which holds a queue for each destination."""

import time
from collections.abc import Sequence

import msgspec

from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse

_READ_AT_ONCE = 500


class Entry(msgspec.Struct, gc=False):
    run_id: str  # empty if it is about no run
    destination: str
    body: str = ""


class Item(msgspec.Struct, gc=False):
    """An entry in its queue."""

    run_id: str
    destination: str
    body: str
    position: int

    @property
    def entry(self) -> Entry:
        return Entry(self.run_id, self.destination, self.body)


def append(warehouse: Warehouse, entries: Sequence[Entry], after: int) -> list[Item]:
    # By the clock, so that two workers that overlap in a handover do not use the same positions.
    first = max(after + 1, time.time_ns())
    items = [Item(one.run_id, one.destination, one.body, first + n) for n, one in enumerate(entries)]
    records.write(warehouse, "outbox", items)
    return items


def waiting(warehouse: Warehouse, destination: str, after: int) -> list[Item]:
    """The first items of a queue past this position."""
    return records.read(
        warehouse, Item, "watch_outbox", destination=destination, after=after, limit=_READ_AT_ONCE
    )
