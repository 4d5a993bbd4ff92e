"""Run the watch in exactly one process."""

import socket
import threading
import time
from collections.abc import Callable
from datetime import timedelta

from runmeter_common.clock import utc_now
from runmeter_schemas.identity import content_id
from runmeter_streams.bursts import BURST
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.maintenance.purge_watch import Purges
from runmeter_watch.service import LeadershipLost, Watch, stored_state
from runmeter_watch.setup import load_setup

CHECK_INTERVAL_S = 0.5
LEASE = timedelta(seconds=60)


class Leadership:
    """`chosen` says whether it is this worker's turn. With no Kafka to choose, a lease in the store does."""

    def __init__(self, warehouse: Warehouse, chosen: Callable[[], bool] | None) -> None:
        self.warehouse = warehouse
        self.setup = load_setup(warehouse.settings)
        self.chosen = chosen or self._holds_lease
        self.keeper = content_id(socket.gethostname(), str(warehouse.settings.home), self.setup.url)
        self.watch: Watch | None = None
        self.relieved = threading.Event()  # another process may have taken over, even in mid-check
        self.lock = threading.RLock()
        self.purges = Purges(warehouse)

    def check(self) -> None:
        with self.lock:
            if self.relieved.is_set():
                self.resign()
                self.relieved.clear()
            if not self.chosen():
                self.resign()
                return
            if BURST.is_on(time.monotonic()) or (self.watch and not self.watch.has_work()):
                return
            try:
                with self.purges.heeded(forget=self.resign):
                    self.watch = self.watch or Watch(
                        self.warehouse, self.setup, utc_now, self.keeper, self.relieved
                    )
                    self.watch.check()
            except LeadershipLost:
                self.resign()
            except Exception:
                self.resign()
                raise

    def resign(self) -> None:
        with self.lock:
            if self.watch:
                self.watch.close()
            self.watch = None

    def _holds_lease(self) -> bool:
        state = None if self.warehouse.embedded else stored_state(self.warehouse)
        return state is None or state.keeper == self.keeper or utc_now() - state.saved_at > LEASE
