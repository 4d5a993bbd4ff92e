"""The thread that serves one destination's queue.

Many failures do not say whose fault they are: a function raises, or a service answers 400 to a wrong token
as it does to a wrong message. Such a failure makes an item a dead letter only if the destination rejects it
both before and after taking a later one.
"""

import heapq
import logging
import threading
import time
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta

import msgspec

from runmeter_common.clock import Clock
from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.containment import blames_an_item, isolate
from runmeter_warehouse.errors import WarehouseError
from runmeter_watch.dead_letters import DeadLetterQueue
from runmeter_watch.delivery.destinations import Destination
from runmeter_watch.findings import fingerprint_of
from runmeter_watch.queues import OutboxMessage, QueuedMessage, drop_delivered, waiting

log = logging.getLogger(__name__)

SLOW = timedelta(seconds=60)
FIRST_BACKOFF_S = 0.5
MAX_BACKOFF_S = 30
FIRST_PRUNE_S = 600
PRUNE_EVERY_S = 3600
_ROUNDS_IN_ORDER = 3  # rounds in which an item is rejected before another may overtake it
_PROBES = 10  # later items that are tried in one round


class DeliveryCursor(msgspec.Struct):
    destination: str
    delivered: int = 0
    queued: int = 0


class DeliveryWorker(threading.Thread):
    """Delivers in order until `stopping`, with backoff. Set `queued` and `woken` after an append."""

    def __init__(
        self,
        warehouse: Warehouse,
        destination: Destination,
        cursor: DeliveryCursor,
        dead_letters: DeadLetterQueue,
        clock: Clock,
    ) -> None:
        super().__init__(name=cursor.destination, daemon=True)  # a user's function may never return
        self.warehouse = warehouse
        self.destination = destination
        self.dead_letters = dead_letters
        self.clock = clock
        self.queued = cursor.queued
        self.delivered = self.saved_position = cursor.delivered
        self.done_ahead: set[int] = set()  # positions past `delivered`
        self.rejections: Counter[int] = Counter()  # by position
        self.suspects: set[int] = set()  # rejected before a later item was taken
        self.last_fingerprint = ""  # of the cause of the last dead letter
        self.backoff = FIRST_BACKOFF_S
        self.prune_at = time.monotonic() + FIRST_PRUNE_S
        self.error: str | None = None
        self.has_attempted = self.delivered == self.queued  # what an earlier process left in the queue
        self.waiting_since: datetime | None = None if self.has_attempted else clock()
        self.woken = threading.Event()
        self.stopping = threading.Event()

    def problem(self) -> str | None:
        since = self.waiting_since
        slow = since and self.clock() - since > SLOW
        return self.error or ("is slow, and has not caught up for over a minute" if slow else None)

    def run(self) -> None:
        while not self.stopping.is_set():
            self.woken.clear()
            try:
                if self.saved_position < self.queued:
                    self._deliver_some()
                else:
                    self.waiting_since = None
                    self.woken.wait()
                continue
            except WarehouseError as error:
                log.warning("%s: %s", self.name, error)
            except BaseException as error:
                self.error, self.has_attempted = f"failed: {self.destination.explain(error)}", True
                log.warning("%s %s", self.name, self.error)
            self.stopping.wait(self.backoff)
            self.backoff = min(2 * self.backoff, MAX_BACKOFF_S)

    def _deliver_some(self) -> None:
        self.waiting_since = self.waiting_since or self.clock()
        queued = self.queued
        items = waiting(self.warehouse, self.name, self.delivered)
        last = items[-1].position if items else queued  # none are left if their runs were erased
        began = time.monotonic()
        try:
            while items := [item for item in items if item.position not in self.done_ahead]:
                self._advance(items[0].position - 1)
                if self.stopping.is_set() or time.monotonic() - began > 5:
                    return
                self._deliver_first(items)
            self._advance(last)
            self.error, self.has_attempted = None, True
        finally:
            self._save_position()

    def _deliver_first(self, items: Sequence[QueuedMessage]) -> None:
        """Make some progress, or raise."""
        some = items[: self.destination.batch_size([item.body for item in items])]
        if not (rejected := next(isolate(len(some), lambda part: self._send(some[part])), None)):
            return
        index, error = rejected
        item, cause = items[index], self.destination.explain(error)
        self._advance(item.position - 1)
        if item.position in self.suspects:
            self._dead_letter(item, cause)
            self.last_fingerprint = fingerprint_of(cause)
            return
        self.rejections[item.position] += 1
        is_new_fault = fingerprint_of(cause) != self.last_fingerprint
        keeps_order = is_new_fault and self.rejections[item.position] < _ROUNDS_IN_ORDER
        if keeps_order or not self._takes_another(item, items[index + 1 :]):
            raise error

    def _takes_another(self, rejected: QueuedMessage, later: Sequence[QueuedMessage]) -> bool:
        """Whether a later item gets through. Other runs go first, so that each run keeps its order."""
        newest = waiting(self.warehouse, self.name, max(self.queued - 1, (later or [rejected])[-1].position))
        others = [other for other in (*later, *newest) if other.position not in self.done_ahead]
        for item in heapq.nsmallest(
            _PROBES, others, lambda other: (self.rejections[other.position], other.run_id == rejected.run_id)
        ):
            if self.stopping.is_set():
                break
            try:
                if self._send([item]):
                    self.suspects = {rejected.position, *self.rejections}
                    return True
            except BaseException as error:
                if not blames_an_item(error):
                    raise
                self.rejections[item.position] += 1
        return False

    def _send(self, items: Sequence[QueuedMessage]) -> bool:
        """Returns whether the destination took them all. What it never will take becomes a dead letter."""
        failed = self.destination.send([item.body for item in items])
        self.done_ahead.update(item.position for index, item in enumerate(items) if index not in failed)
        for index, cause in failed.items():
            self._dead_letter(items[index], cause)
        if not failed and {item.position for item in items} & {*self.rejections, *self.suspects}:
            # It was an outage, which says nothing against the others.
            self.rejections.clear()
            self.suspects.clear()
        self.error, self.has_attempted, self.backoff = None, True, FIRST_BACKOFF_S
        return not failed

    def _dead_letter(self, item: QueuedMessage, cause: str) -> None:
        self.dead_letters.add(OutboxMessage(item.run_id, item.destination, item.body), cause)
        self.done_ahead.add(item.position)
        self.suspects.discard(item.position)
        del self.rejections[item.position]
        log.warning("%s refused a message, which is now a dead letter: %s", self.name, cause)

    def _advance(self, position: int) -> None:
        self.delivered = max(self.delivered, position)

    def _save_position(self) -> None:
        self.done_ahead = {position for position in self.done_ahead if position > self.delivered}
        if self.delivered > self.saved_position:
            row = {"destination": self.name, "position": self.delivered}
            records.write(self.warehouse, "deliveries", [row])
            self.saved_position = self.delivered
            if time.monotonic() > self.prune_at:
                self.prune_at = time.monotonic() + PRUNE_EVERY_S
                drop_delivered(self.warehouse, self.name, self.saved_position)
