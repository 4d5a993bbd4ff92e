"""When a gateway could take events. Outside those intervals, a job's silence says nothing."""

from datetime import datetime, timedelta

import msgspec

from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse

INTERVAL_S = 10
# After a start or an outage, clients need this long to retry what they hold.
SETTLE = timedelta(seconds=60)


class Interval(msgspec.Struct, order=True):
    since: datetime
    until: datetime

    def extended(self, now: datetime) -> "Interval":
        """A long pause means that checks failed or the machine slept, so a new interval begins."""
        unbroken = now - self.until <= timedelta(seconds=3 * INTERVAL_S)
        return Interval(self.since if unbroken else now, now)

    @property
    def settled(self) -> bool:
        return self.until - self.since >= SETTLE


def gateway_outages(warehouse: Warehouse) -> list[Interval]:
    """The recent intervals in which no gateway could take events, between two in which one could."""
    outages = []
    reached = None
    for interval in sorted(records.read(warehouse, Interval, "gateway_uptime")):
        if reached and interval.since > reached:
            outages.append(Interval(reached, interval.since))
        reached = max(reached or interval.until, interval.until)
    return outages
