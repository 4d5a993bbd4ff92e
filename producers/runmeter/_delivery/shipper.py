"""The thread that empties a spool, and the wait for it."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from runmeter._delivery import segments
from runmeter._delivery.segments import Sealed
from runmeter._delivery.spool import Spool
from runmeter._process import background
from runmeter_common.settings import Settings

if TYPE_CHECKING:
    from runmeter._delivery.uploader import SegmentUploader

LINGER_S = 0.15
MAX_BACKOFF_S = 15
PROBE_GRACE_S = 0.3  # how long a destination that was down gets to show that it is back
BRIEF_TROUBLE_S = 1.8  # how long a destination that says that it is busy is tried again
_SILENT_S = 5  # a request unanswered for this long means the destination is down
_REMEMBER_SILENCE_S = 60
_SEARCHED_FOR_ENDINGS = 32  # of the newest segments

_inherited: list[object] = []  # destroying a Kafka client in a fork can hang


class Shipper:
    """Ships `spool` in the background, and what other processes have left in `folder`. It never stops."""

    lacks_extra = False  # so there is nothing to wait for

    def __init__(self, settings: Settings, spool: Spool, folder: Path) -> None:
        self.settings = settings
        self.spool = spool
        self.folder = folder
        self._silence_note = folder / "silent"  # tells the next short job not to wait
        self._uploader: SegmentUploader | None = None
        self._start_idle()
        spool.on_activity = self._wake

    def _start_idle(self) -> None:
        self.trouble = ""
        self.started = False
        self._calls: SimpleQueue[bool] = SimpleQueue()  # True is urgent; safe in signal handlers
        self._down = self._brief = self._hurried = self._in_backlog = False
        self._first_name = segments.new_name()  # older segments are a backlog, and not this job's
        self._waiting_since: float | None = None
        self._progress_at = 0.0
        self._passes_begun = self._passes_ended = 0

    def after_fork(self) -> None:
        _inherited.append(self._uploader)
        self._uploader = None
        self.spool.after_fork()
        self._start_idle()

    def hurry(self) -> None:
        """Ship all that is recorded now, the endings of runs first."""
        self.spool.seal()
        self._hurried = True
        self._wake(urgent=True)

    def drain(self, began: float, wait: float, persist: bool = False, longest: float = 0) -> bool:
        """Wait until all is shipped or, unless `persist`, the destination is seen to be down.

        The wait ends `wait` seconds after `began`, or up to `longest` seconds after it while the
        destination keeps taking this job's events.
        """
        awaited, pause = self._passes_begun + 1, 0.05
        self.hurry()
        if self.lacks_extra:
            return False
        owed = set(self.spool.sealed)
        while (elapsed := time.monotonic() - began) < wait or (
            elapsed < longest and self._is_taking(owed, began)
        ):
            if self._passes_ended >= awaited:
                if not self.trouble:
                    return True
                if not (persist or self._is_worth_retrying(began)):
                    return False
                time.sleep(pause)
                awaited, pause = self._passes_begun + 1, min(2 * pause, 0.2)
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

    def _is_worth_retrying(self, began: float) -> bool:
        """A busy destination gets a moment, or the whole wait if events would be lost."""
        stalled = time.monotonic() - max(began, self._progress_at)
        return self._brief and (stalled < BRIEF_TROUBLE_S or self.spool.holds_memory)

    def _is_taking(self, owed: set[Sealed], began: float) -> bool:
        """Whether the destination has just taken something, and this job or its workers have more."""
        upcoming = self.spool.sealed[:1]
        has_more = upcoming[0] in owed if upcoming else not self._in_backlog
        return has_more and self._last_progress() > max(began, time.monotonic() - _SILENT_S)

    def _last_progress(self) -> float:
        """Part of a batch counts too, unless this is a repeat of one that failed."""
        partly = self._uploader.sender.acknowledged_at if self._uploader and not self.trouble else 0
        return max(self._progress_at, partly)

    def _waited(self) -> float:
        since = self._waiting_since
        return 0 if since is None else time.monotonic() - max(since, self._last_progress())

    def _wake(self, urgent: bool = False) -> None:
        self._calls.put(urgent)
        if not self.started:
            self.started = True
            with suppress(RuntimeError):  # no thread can be had: the events stay for the next client
                background.start(self._work)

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
                self._progress_at = self._last_progress()
                self._brief = getattr(error, "brief", False)
                self._down, backoff = not self._brief, min(backoff * 2 or 0.25, MAX_BACKOFF_S)
                self.trouble = str(error) or type(error).__name__
                self.spool.save_memory()
            if self._uploader:  # Kafka's client would go on using descriptors that the job has closed
                self._uploader.sender.disconnect()
            self._waiting_since = None
            self._passes_ended = self._passes_begun

    def _pause(self, seconds: float) -> None:
        """Sleep, unless someone is waiting."""
        deadline = time.monotonic() + seconds
        with suppress(Empty):
            while not self._calls.get(timeout=max(0, deadline - time.monotonic())):
                pass

    def _ship_all(self) -> None:
        from runmeter._delivery.uploader import SegmentUploader  # see `spool_for`, which loads it

        first = self._uploader is None
        self._uploader = self._uploader or SegmentUploader(self.settings, self.folder)
        self.lacks_extra = False
        if self.spool.is_mapped:
            self.spool.seal()
        if self._down or (first and self.settings.kafka):  # Kafka's client hides a refused connection
            self._waiting_since = time.monotonic()
            self._uploader.probe()
            self._down = False
            with suppress(OSError):
                self._silence_note.unlink()
        if not self.trouble or not self.spool.sealed:  # retries must not make a file each
            self.spool.seal()
        seal_at = time.monotonic() + 1
        own, others = self.spool.sealed, self._ship_others(self._uploader)
        while True:
            if self._hurried:
                self._hurried = False
                _put_endings_first(own)
                others = self._ship_others(self._uploader)  # the job's workers may have left more
            self._waiting_since = time.monotonic()
            if own:
                self._in_backlog = False
                self._uploader.ship_own(own)
            elif not next(others, False):
                return
            self._progress_at = time.monotonic()
            if self.trouble or (not own and time.monotonic() > seal_at):
                self.trouble, seal_at = "", time.monotonic() + 1
                self.spool.seal()

    def _ship_others(self, uploader: "SegmentUploader") -> Iterator[bool]:
        """A batch at each step. Newest first: what this job's workers left matters more than a backlog."""
        names = reversed(segments.names(self.folder))
        for is_backlog, group in groupby(names, lambda name: name < self._first_name):
            paths = (self.folder / name for name in group)
            while True:
                self._in_backlog = is_backlog
                if not uploader.ship_others(paths):
                    break
                yield True


def _put_endings_first(own: list[Sealed]) -> None:
    """A run whose ending has arrived has its status, and shows how many of its events are missing."""
    if (count := len(own)) > 1:
        for position in range(max(0, count - _SEARCHED_FOR_ENDINGS), count):
            with suppress(OSError):
                if segments.has_ending(segments.read(own[position])):
                    own.insert(0, own.pop(position))
