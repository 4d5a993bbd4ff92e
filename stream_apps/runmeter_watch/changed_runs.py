"""Find the runs that have changed, at a cost that follows the changes and not the history."""

from datetime import datetime

import msgspec

from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_watch.runs import RunId

# A write takes its time when it starts and shows when it ends, so recent times are looked at again.
SLOWEST_WRITE_US = 150_000_000
ROWS_AT_ONCE = 50_000


class RecentWrites(msgspec.Struct):
    now: int  # on ClickHouse's clock, as the writes' times are
    watermark: datetime | None = msgspec.field(name="through")
    has_retries: bool
    writes: list[tuple[int, int]]  # the time of each in microseconds, and how many rows it has


class ChangedRuns:
    """A cursor over the store's writes. Call `poll`, process the runs, then call `commit`."""

    def __init__(self, warehouse: Warehouse, after: int) -> None:
        self.warehouse = warehouse
        self.after = after  # every write up to this time has been processed
        self.seen: set[int] = set()  # and so have these later ones
        self.polled: list[int] = []
        self.next_after = after
        self.has_retries = False  # of dead letters

    def poll(self) -> tuple[list[str], datetime | None]:
        """The ids of changed runs and, if no others are waiting, the watermark."""
        [recent] = records.read(self.warehouse, RecentWrites, "watch_recent_writes", after=self.after)
        self.has_retries = recent.has_retries
        self.polled, total = [], 0
        self.next_after, watermark = recent.now - SLOWEST_WRITE_US, recent.watermark
        for time, rows in recent.writes:
            if time in self.seen:
                continue
            if total >= ROWS_AT_ONCE:
                self.next_after, watermark = min(self.next_after, time - 1), None
                break
            self.polled.append(time)
            total += rows
        if not self.polled:
            return [], watermark
        first, last = self.polled[0], self.polled[-1]
        runs = records.read(self.warehouse, RunId, "watch_written", first=first, last=last)
        return [run.run_id for run in runs], watermark

    def commit(self) -> None:
        self.after = self.next_after
        self.seen = {time for time in (*self.seen, *self.polled) if time > self.after}
