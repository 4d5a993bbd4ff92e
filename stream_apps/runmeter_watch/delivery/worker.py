"""The thread that serves one destination's queue.

Many failures do not say whose fault they are: a function raises, or a service answers 400 to a wrong token
as it does to a wrong message. An item is set aside for such a failure only if the destination rejects it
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
from runmeter_watch.dead_letters import SetAside
from runmeter_watch.delivery.destinations import Destination
from runmeter_watch.delivery.queues import Item, waiting
from runmeter_watch.incidents.findings import way_of_failing

log = logging.getLogger(__name__)

SLOW = timedelta(seconds=60)
FIRST_PAUSE_S = 0.5
MAX_PAUSE_S = 30
FIRST_TIDY_S = 600
TIDY_EVERY_S = 3600
_PATIENCE = 3  # rounds in which an item is rejected before another may overtake it
_TRIALS = 10  # later items that are tried in one round


class DeliveryCursor(msgspec.Struct):
    destination: str
    delivered: int = 0
    queued: int = 0


class DeliveryWorker(threading.Thread):
    def __init__(
        self,
        warehouse: Warehouse,
        destination: Destination,
        standing: DeliveryCursor,
        set_aside: SetAside,
        clock: Clock,
    ) -> None:
        super().__init__(name=standing.destination, daemon=True)  # a user's function may never return
        self.warehouse = warehouse
        self.destination = destination
        self.set_aside = set_aside
        self.clock = clock
        self.queued = standing.queued
        self.delivered = self.noted = standing.delivered
        self.done_ahead: set[int] = set()  # positions past `delivered`
        self.rejections: Counter[int] = Counter()  # by position
        self.suspects: set[int] = set()  # rejected before a later item was taken
        self.last_fault = ""  # the way in which the last item to be set aside was rejected
        self.pause = FIRST_PAUSE_S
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
        while not self.stopping.is_set():
            self.woken.clear()
            try:
                if self.noted < self.queued:
                    self._deliver_some()
                else:
                    self.waiting_since = None
                    self.woken.wait()
                continue
            except WarehouseError as error:
                log.warning("%s: %s", self.name, error)
            except BaseException as error:
                self.error, self.proven = f"failed: {self.destination.explain(error)}", True
                log.warning("%s %s", self.name, self.error)
            self.stopping.wait(self.pause)
            self.pause = min(2 * self.pause, MAX_PAUSE_S)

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
            self.error, self.proven = None, True
        finally:
            self._note_delivery()

    def _deliver_first(self, items: Sequence[Item]) -> None:
        """Make some progress, or raise."""
        some = items[: self.destination.portion([item.body for item in items])]
        if not (rejected := next(isolate(len(some), lambda part: self._send(some[part])), None)):
            return
        index, error = rejected
        item, cause = items[index], self.destination.explain(error)
        self._advance(item.position - 1)
        if item.position in self.suspects:
            self._keep(item, cause)
            self.last_fault = way_of_failing(cause)
            return
        self.rejections[item.position] += 1
        patient = self.rejections[item.position] < _PATIENCE and way_of_failing(cause) != self.last_fault
        if patient or not self._takes_another(item, items[index + 1 :]):
            raise error

    def _takes_another(self, rejected: Item, later: Sequence[Item]) -> bool:
        """Try those that were tried least, and other runs' first, so that each run keeps its order."""
        newest = waiting(self.warehouse, self.name, max(self.queued - 1, (later or [rejected])[-1].position))
        others = [one for one in (*later, *newest) if one.position not in self.done_ahead]
        for item in heapq.nsmallest(
            _TRIALS, others, lambda one: (self.rejections[one.position], one.run_id == rejected.run_id)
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

    def _send(self, items: Sequence[Item]) -> bool:
        """Returns whether the destination took them all. What it refuses for good is set aside."""
        refused = self.destination.send([item.body for item in items])
        self.done_ahead.update(item.position for index, item in enumerate(items) if index not in refused)
        for index, cause in refused.items():
            self._keep(items[index], cause)
        if not refused and any(
            one.position in self.rejections or one.position in self.suspects for one in items
        ):
            # It was an outage, which says nothing against the others.
            self.rejections.clear()
            self.suspects.clear()
        self.error, self.proven, self.pause = None, True, FIRST_PAUSE_S
        return not refused

    def _keep(self, item: Item, cause: str) -> None:
        self.set_aside.keep(item.entry, cause)
        self.done_ahead.add(item.position)
        self.suspects.discard(item.position)
        del self.rejections[item.position]
        log.warning("%s refused a message, which is now a dead letter: %s", self.name, cause)

    def _advance(self, position: int) -> None:
        self.delivered = max(self.delivered, position)

    def _note_delivery(self) -> None:
        self.done_ahead = {position for position in self.done_ahead if position > self.delivered}
        if self.delivered > self.noted:
            records.write(
                self.warehouse, "deliveries", [{"destination": self.name, "position": self.delivered}]
            )
            self.noted = self.delivered
            if time.monotonic() > self.tidy_at:
                self.tidy_at = time.monotonic() + TIDY_EVERY_S
                records.drop_delivered(self.warehouse, self.name, self.noted)
