"""The thread that empties a spool, and the bounded wait for it."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from runmeter import segments
from runmeter.settings import Settings
from runmeter.spool import Spool

if TYPE_CHECKING:
    from runmeter.courier import Courier

LINGER_S = 0.15
MAX_BACKOFF_S = 15
PROBE_GRACE_S = 0.3  # how long a destination that was down gets to show that it is back
_SILENT_S = 5  # a request unanswered for this long means the destination is down
_REMEMBER_SILENCE_S = 60

# Held while the thread imports. A fork made then would inherit a module locked for ever.
loading = threading.RLock()
_inherited: list[object] = []  # destroying a Kafka client in a fork can hang


class Shipper:
    def __init__(self, settings: Settings, spool: Spool, folder: Path) -> None:
        self.settings = settings
        self.spool = spool
        self.folder = folder
        self._silence_note = folder / "silent"  # tells the next short job not to wait
        self._courier: Courier | None = None
        self._start_idle()
        spool.on_activity = self._wake

    def _start_idle(self) -> None:
        self.trouble = ""
        self.started = False
        self._calls: SimpleQueue[bool] = SimpleQueue()  # True is urgent; safe in signal handlers
        self._down = self._newest_first = False
        self._waiting_since: float | None = None
        self._passes_begun = self._passes_ended = 0

    def after_fork(self) -> None:
        _inherited.append(self._courier)
        self._courier = None
        self.spool.after_fork()
        self._start_idle()

    def drain(self, timeout: float, persist: bool = False) -> bool:
        """Wait until all is shipped or, unless `persist`, the destination is seen to be down."""
        deadline = time.monotonic() + timeout
        self.spool.seal()
        self._newest_first = True
        awaited = self._passes_begun + 1
        self._wake(urgent=True)
        while time.monotonic() < deadline:
            if self._passes_ended >= awaited:
                if not (self.trouble and persist):
                    return not self.trouble
                time.sleep(0.2)
                awaited = self._passes_begun + 1
                self._wake(urgent=True)
            elif not persist and self._waited() > (PROBE_GRACE_S if self._down else _SILENT_S):
                break
            time.sleep(0.003)
        if self._waited() > 1 and not self._down:
            with suppress(OSError):
                self._silence_note.touch(0o600)
        if self._waited() > PROBE_GRACE_S:
            self.trouble = self.trouble or f"no answer from {self.spool.destination}"
        return False

    def _waited(self) -> float:
        since = self._waiting_since
        return 0 if since is None else time.monotonic() - since

    def _wake(self, urgent: bool = False) -> None:
        self._calls.put(urgent)
        if not self.started:
            self.started = True
            with suppress(RuntimeError):  # no thread can be had: the events stay for the next client
                threading.Thread(target=self._work, name="runmeter-shipper", daemon=True).start()

    def _work(self) -> None:
        with suppress(OSError):
            self._down = time.time() - self._silence_note.stat().st_mtime < _REMEMBER_SILENCE_S
        backoff = 0.0
        while True:
            if backoff:
                self._pause(backoff * (0.75 + os.urandom(1)[0] / 1024))
            elif not self._calls.get():
                self._pause(LINGER_S)
            self._passes_begun += 1
            try:
                self._ship_all()
                self.trouble, backoff = "", 0
            except Exception as error:
                self.trouble = str(error) or type(error).__name__
                self._down, backoff = True, min(backoff * 2 or 0.25, MAX_BACKOFF_S)
                self.spool.save_memory()
            self._waiting_since = None
            self._passes_ended = self._passes_begun

    def _pause(self, seconds: float) -> None:
        """Sleep, unless someone is waiting."""
        deadline = time.monotonic() + seconds
        with suppress(Empty):
            while not self._calls.get(timeout=max(0, deadline - time.monotonic())):
                pass

    def _ship_all(self) -> None:
        first = self._courier is None
        if self._courier is None:
            with loading:
                from runmeter.courier import Courier

                self._courier = Courier(self.settings)
        if self.spool.is_mapped:
            self.spool.seal()
        if self._down or (first and self.settings.kafka):  # Kafka's client hides a refused connection
            self._waiting_since = time.monotonic()
            self._courier.probe()
            self._down = False
            with suppress(OSError):
                self._silence_note.unlink()
        # Newest first: what this job's workers have just left matters more than an old backlog.
        others = reversed(segments.listing(self.folder))
        if not self.trouble or not self.spool.sealed:  # retries must not make a file each
            self.spool.seal()
        seal_at = time.monotonic() + 1
        own = self.spool.sealed
        while True:
            if self._newest_first and own:  # so that a run's end does not wait behind its backlog of lines
                self._newest_first = False
                own.insert(0, own.pop())
            self._waiting_since = time.monotonic()
            if not self._courier.ship_batch(own, others):
                return
            if self.trouble or (not own and time.monotonic() > seal_at):
                self.trouble, seal_at = "", time.monotonic() + 1
                self.spool.seal()
