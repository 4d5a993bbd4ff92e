"""Make the embedded engine's failed writes fail.

Unlike a ClickHouse server, chDB carries on when a write to a file fails, as on a full disk. It reports an
insert or a merge as done and leaves the part cut short. It does count such failures, and on loading a table
it sets broken parts aside and takes back those that they were merged from, which the tables keep for a while.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

CHECK_INTERVAL_S = 1  # well within `old_parts_lifetime`
_FAILURES = "SELECT sum(value) FROM system.events WHERE event = 'WriteBufferFromFileDescriptorWriteFailed'"
_NAMES = "SELECT concat('`', database, '`.`', table, '`') FROM system."


class WriteGuard:
    """`run` executes a statement on a connection of its own, and returns the lines of its answer."""

    def __init__(self, run: Callable[[str], list[str]]) -> None:
        self._run = run
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._repaired = run(_FAILURES)
        self._watcher = threading.Thread(target=self._watch_merges, name="write guard", daemon=True)
        self._watcher.start()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Raises OSError unless all that was written inside is whole."""
        before = self._repaired
        yield
        if self._repair() != before:
            raise OSError("the store could not write to its disk, which may be full")

    def close(self) -> None:
        self._closed.set()
        self._watcher.join()

    def _watch_merges(self) -> None:
        while not self._closed.wait(CHECK_INTERVAL_S):
            try:
                self._repair()
            except Exception as error:
                log.warning("could not repair the store after a failed write, and will try again: %s", error)

    def _repair(self) -> list[str]:
        with self._lock:
            if (failures := self._run(_FAILURES)) != self._repaired:
                log.warning("a write to the store's disk failed, so its tables are being checked")
                for table in self._run(f"{_NAMES}tables WHERE engine LIKE '%MergeTree'"):
                    self._run(f"DETACH TABLE {table}")
                for table in self._run(f"{_NAMES}detached_tables"):
                    self._run(f"ATTACH TABLE {table}")
                self._repaired = failures
            return self._repaired
