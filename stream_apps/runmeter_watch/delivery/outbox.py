"""At-least-once delivery: each destination has a stored queue, and a thread of its own."""

import time
from collections.abc import Mapping, Sequence

from runmeter_common.clock import Clock
from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_watch.dead_letters import SetAside
from runmeter_watch.delivery.destinations import Destination
from runmeter_watch.delivery.queues import Entry, append
from runmeter_watch.delivery.worker import DeliveryCursor, DeliveryWorker


class Outbox:
    def __init__(
        self, warehouse: Warehouse, destinations: Mapping[str, Destination], set_aside: SetAside, clock: Clock
    ) -> None:
        self.warehouse = warehouse
        stored = {one.destination: one for one in records.read(warehouse, DeliveryCursor, "watch_deliveries")}
        self.position = max((one.queued for one in stored.values()), default=0)
        self.couriers = {
            name: DeliveryWorker(
                warehouse, destination, stored.get(name, DeliveryCursor(name)), set_aside, clock
            )
            for name, destination in destinations.items()
        }
        for courier in self.couriers.values():
            courier.start()

    def put(self, entries: Sequence[Entry]) -> None:
        """Store them, and wake their couriers."""
        items = append(self.warehouse, entries, self.position)
        for name, position in {item.destination: item.position for item in items}.items():
            self.position = max(self.position, position)
            self.couriers[name].queued = position
            self.couriers[name].woken.set()

    def close(self) -> None:
        for courier in self.couriers.values():
            courier.stopping.set()
            courier.woken.set()
        deadline = time.monotonic() + 3
        for courier in self.couriers.values():
            courier.join(max(0, deadline - time.monotonic()))
