"""Find the runs that have changed, at a cost that follows the changes and not the history."""

from collections.abc import Sequence
from datetime import datetime

import msgspec

from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_watch.runs import RunId

# A write takes its time when it starts and shows when it ends, so recent times are looked at again.
SLOWEST_WRITE_US = 150_000_000
ROWS_AT_ONCE = 50_000

Write = tuple[int, int]  # its time in microseconds, and how many rows it has


class Pulse(msgspec.Struct):
    now: int  # on ClickHouse's clock, as the writes' times are
    through: datetime | None
    has_retries: bool
    writes: list[Write]


class Arrivals:
    """Call `poll`, deal with the runs, then call `done`."""

    def __init__(self, warehouse: Warehouse, after: int) -> None:
        self.warehouse = warehouse
        self.after = after  # every write up to this time has been dealt with
        self.seen: set[int] = set()  # and so have these later ones
        self.taken: list[int] = []
        self.next_after = after
        self.has_retries = False  # of dead letters

    def poll(self) -> tuple[list[str], datetime | None]:
        """The ids of changed runs and, if no others are waiting, the time through which all is stored."""
        [pulse] = records.read(self.warehouse, Pulse, "watch_pulse", after=self.after)
        self.has_retries = pulse.has_retries
        new = [write for write in pulse.writes if write[0] not in self.seen]
        self.taken = _first_times(new)
        waiting = new[len(self.taken) :]
        self.next_after = min(pulse.now - SLOWEST_WRITE_US, waiting[0][0] - 1 if waiting else pulse.now)
        if not new:
            return [], pulse.through
        rows = records.read(self.warehouse, RunId, "watch_written", first=self.taken[0], last=self.taken[-1])
        return [row.run_id for row in rows], None if waiting else pulse.through

    def done(self) -> None:
        self.after = self.next_after
        self.seen = {time for time in (*self.seen, *self.taken) if time > self.after}


def _first_times(writes: Sequence[Write]) -> list[int]:
    times, total = [], 0
    for time, rows in writes:
        if total >= ROWS_AT_ONCE:
            break
        times.append(time)
        total += rows
    return times
