"""Run the watch in exactly one process, the leader. This is all that a server needs of the watch."""

import socket
import threading
import time
from collections.abc import Callable
from datetime import timedelta

from runmeter_common.clock import utc_now
from runmeter_common.settings import Settings
from runmeter_schemas.identity import content_id
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.maintenance.delete_from_watch import ErasureGuard
from runmeter_watch.bursts import Burst
from runmeter_watch.service import LeadershipLost, Watch, stored_state
from runmeter_watch.setup import load_setup

CHECK_INTERVAL_S = 0.5
LEASE = timedelta(seconds=60)


class Leadership:
    """Keeps a `Watch` for as long as `is_leader()` or, without that, for as long as it holds a stored lease.

    Any thread may call any method. Raises SettingError if runmeter.toml has a mistake.
    """

    def __init__(
        self, settings: Settings, warehouse: Warehouse, is_leader: Callable[[], bool] | None
    ) -> None:
        self.warehouse = warehouse
        self.setup = load_setup(settings)
        self.is_leader = is_leader or self._holds_lease
        self.leader_id = content_id(socket.gethostname(), str(settings.home), self.setup.url)
        self.watch: Watch | None = None
        self.revoked = threading.Event()
        self.burst = Burst()
        self.lock = threading.RLock()
        self.erasure_guard = ErasureGuard(warehouse)

    def on_batch_stored(self, events: int) -> None:
        """This process has stored a batch of this many events. Never blocks."""
        self.burst.note(events, time.monotonic())
        if watch := self.watch:
            watch.events_stored = True

    def on_revoke(self) -> None:
        """Another process may have become the leader. Never blocks, and stops a check that is under way."""
        self.revoked.set()

    def check(self) -> None:
        """Run one check, if this process leads and there may be work. Call it every CHECK_INTERVAL_S."""
        with self.lock:
            if self.revoked.is_set():
                self.resign()
                self.revoked.clear()
            if not self.is_leader():
                self.resign()
                return
            if self.burst.is_on(time.monotonic()) or (self.watch and not self.watch.has_work()):
                return
            try:
                with self.erasure_guard.checking(forget=self.resign):
                    self.watch = self.watch or Watch(
                        self.warehouse, self.setup, utc_now, self.leader_id, self.revoked
                    )
                    self.watch.check()
            except LeadershipLost:
                self.resign()
            except Exception:
                self.resign()
                raise

    def resign(self) -> None:
        """Drop the watch and all that it remembers. A later check may start another from the store."""
        with self.lock:
            if self.watch:
                self.watch.close()
            self.watch = None

    def close(self) -> None:
        """Resign for good, once the check that is under way has ended."""
        self.is_leader = lambda: False
        self.resign()

    def _holds_lease(self) -> bool:
        state = None if self.warehouse.embedded else stored_state(self.warehouse)
        return state is None or state.leader_id == self.leader_id or utc_now() - state.saved_at > LEASE
