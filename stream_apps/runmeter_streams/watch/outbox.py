"""At-least-once delivery: each destination has a stored queue, and a thread of its own."""

import logging
import threading
import time
from collections.abc import Mapping
from datetime import datetime, timedelta

import msgspec

from runmeter_streams.progress import Clock
from runmeter_streams.watch.destinations import Destination
from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse, WarehouseError

log = logging.getLogger(__name__)

SLOW = timedelta(seconds=60)
MAX_PAUSE_S = 30
FIRST_TIDY_S = 600
TIDY_EVERY_S = 3600
_READ_AT_ONCE = 500


class Item(msgspec.Struct, gc=False):
    destination: str
    position: int
    run_id: str
    body: str


class Standing(msgspec.Struct):
    destination: str
    delivered: int = 0
    queued: int = 0


class Courier(threading.Thread):
    def __init__(
        self, warehouse: Warehouse, destination: Destination, standing: Standing, clock: Clock
    ) -> None:
        super().__init__(name=standing.destination, daemon=True)  # a user's function may never return
        self.warehouse = warehouse
        self.destination = destination
        self.clock = clock
        self.queued = standing.queued
        self.delivered = self.noted = standing.delivered
        self.tidy_at = time.monotonic() + FIRST_TIDY_S
        self.error: str | None = None
        self.proven = self.delivered == self.queued  # false until what an earlier process left is tried
        self.waiting_since: datetime | None = None if self.proven else clock()
        self.woken = threading.Event()
        self.stopping = threading.Event()

    def trouble(self) -> str | None:
        since = self.waiting_since
        slow = since and self.clock() - since > SLOW
        return self.error or ("is slow, and has not caught up for over a minute" if slow else None)

    def run(self) -> None:
        pause = 0.5
        while not self.stopping.is_set():
            self.woken.clear()
            try:
                if self.noted < self.queued:
                    self._deliver_some()
                    pause = 0.5
                else:
                    self.waiting_since = None
                    self.woken.wait()
                continue
            except WarehouseError as error:
                log.warning("%s: %s", self.name, error)
            except BaseException as error:  # a user's function may also call sys.exit
                self.error, self.proven = f"failed: {self.destination.explain(error)}", True
                log.warning("%s %s", self.name, self.error)
            self.stopping.wait(pause)
            pause = min(2 * pause, MAX_PAUSE_S)

    def _deliver_some(self) -> None:
        self.waiting_since = self.waiting_since or self.clock()
        queued = self.queued
        items = records.read(
            self.warehouse,
            Item,
            "watch_outbox",
            destination=self.name,
            after=self.delivered,
            limit=_READ_AT_ONCE,
        )
        if not items:  # their runs were erased
            self.delivered, self.error, self.proven = queued, None, True
        noted_at = time.monotonic()
        try:
            while items and not self.stopping.is_set() and time.monotonic() - noted_at < 5:
                taken = self.destination.send([item.body for item in items])
                self.delivered, self.error, self.proven = items[taken - 1].position, None, True
                del items[:taken]
        finally:
            self._note_delivery()

    def _note_delivery(self) -> None:
        if self.delivered > self.noted:
            records.write(
                self.warehouse, "deliveries", [{"destination": self.name, "position": self.delivered}]
            )
            self.noted = self.delivered
            if time.monotonic() > self.tidy_at:
                self.tidy_at = time.monotonic() + TIDY_EVERY_S
                records.drop_delivered(self.warehouse, self.name, self.noted)


class Outbox:
    def __init__(self, warehouse: Warehouse, destinations: Mapping[str, Destination], clock: Clock) -> None:
        self.warehouse = warehouse
        stored = {one.destination: one for one in records.read(warehouse, Standing, "watch_deliveries")}
        self.position = max((one.queued for one in stored.values()), default=0)
        self.couriers = {
            name: Courier(warehouse, destination, stored.get(name, Standing(name)), clock)
            for name, destination in destinations.items()
        }
        for courier in self.couriers.values():
            courier.start()

    def put(self, entries: list[tuple[str, str | None, str]]) -> None:
        """Store each (destination, run id, body), and wake the couriers."""
        # By the clock, so that two workers that overlap in a handover do not use the same positions.
        first = max(self.position + 1, time.time_ns())
        items = [Item(name, first + n, run_id or "", body) for n, (name, run_id, body) in enumerate(entries)]
        self.position = first + len(items)
        records.write(self.warehouse, "outbox", items)
        for name, position in {item.destination: item.position for item in items}.items():
            self.couriers[name].queued = position
            self.couriers[name].woken.set()

    def close(self) -> None:
        for courier in self.couriers.values():
            courier.stopping.set()
            courier.woken.set()
        deadline = time.monotonic() + 3
        for courier in self.couriers.values():
            courier.join(max(0, deadline - time.monotonic()))
