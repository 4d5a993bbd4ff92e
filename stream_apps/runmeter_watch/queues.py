"""The `outbox` table, which holds a queue for each destination."""

import time
from collections.abc import Sequence

import msgspec

from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse

_READ_AT_ONCE = 500


class OutboxMessage(msgspec.Struct, gc=False):
    run_id: str  # empty if it is about no run
    destination: str
    body: str = ""


class QueuedMessage(OutboxMessage, kw_only=True):
    position: int


def append(warehouse: Warehouse, messages: Sequence[OutboxMessage], after: int) -> list[QueuedMessage]:
    """Store them in order, past the position `after`."""
    # By the clock, so that two workers that overlap in a handover do not use the same positions.
    first = max(after + 1, time.time_ns())
    queued = [
        QueuedMessage(message.run_id, message.destination, message.body, position=position)
        for position, message in enumerate(messages, first)
    ]
    records.write(warehouse, "outbox", queued)
    return queued


def waiting(warehouse: Warehouse, destination: str, after: int) -> list[QueuedMessage]:
    """The first messages of a queue past this position."""
    return records.read(
        warehouse, QueuedMessage, "watch_outbox", destination=destination, after=after, limit=_READ_AT_ONCE
    )


def drop_delivered(warehouse: Warehouse, destination: str, position: int) -> None:
    with warehouse.altering(), warehouse.client() as client:
        client.command(
            "ALTER TABLE outbox DELETE WHERE destination = %s AND position <= %s", (destination, position)
        )
