"""At-least-once delivery: each destination has a stored queue, and a thread of its own."""

import time
from collections.abc import Mapping, Sequence

from runmeter_common.clock import Clock
from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_watch.dead_letters import DeadLetterQueue
from runmeter_watch.delivery.destinations import Destination
from runmeter_watch.delivery.worker import DeliveryCursor, DeliveryWorker
from runmeter_watch.queues import OutboxMessage, append


class Outbox:
    """Starts a worker for each destination, from where the last one got to. `close` stops them."""

    def __init__(
        self,
        warehouse: Warehouse,
        destinations: Mapping[str, Destination],
        dead_letters: DeadLetterQueue,
        clock: Clock,
    ) -> None:
        self.warehouse = warehouse
        stored = records.read(warehouse, DeliveryCursor, "watch_deliveries")
        cursors = {cursor.destination: cursor for cursor in stored}
        self.position = max((cursor.queued for cursor in stored), default=0)
        self.workers: dict[str, DeliveryWorker] = {}
        for name, destination in destinations.items():
            cursor = cursors.get(name, DeliveryCursor(name))
            self.workers[name] = DeliveryWorker(warehouse, destination, cursor, dead_letters, clock)
            self.workers[name].start()

    def put(self, messages: Sequence[OutboxMessage]) -> None:
        """Store them, and wake their workers."""
        queued = append(self.warehouse, messages, self.position)
        for name, position in {message.destination: message.position for message in queued}.items():
            self.position = max(self.position, position)
            self.workers[name].queued = position
            self.workers[name].woken.set()

    def close(self) -> None:
        for worker in self.workers.values():
            worker.stopping.set()
            worker.woken.set()
        deadline = time.monotonic() + 3
        for worker in self.workers.values():
            worker.join(max(0, deadline - time.monotonic()))
