"""A last word on SIGTERM and SIGHUP, after which the process dies of the signal as it would have."""

import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_NUMBERS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_MAIN_THREAD_GRACE_S = 0.2
_LAST_WORD_S = 12


class StopSignals:
    """Takes only signals that the job has left at their default.

    Python runs handlers on the main thread, which may be deep in a database driver for an hour. So
    another thread, in `sleep`, hears of the signal too and acts if the main thread does not.
    """

    def __init__(self, last_word: Callable[[int], None]) -> None:
        self.last_word = last_word
        self._dying, self._spoken = threading.RLock(), False
        self._pipe: tuple[int, int] | None = None

    def catch(self) -> None:
        # The first process of a container ignores these signals unless it handles them.
        if os.getpid() != 1 and self._replace(signal.SIG_DFL, self._handle) and sys.platform != "win32":
            self._pipe = self._pipe or os.pipe()
            os.set_blocking(self._pipe[1], False)
            _replace_wakeup(-1, self._pipe[1])

    def release(self) -> None:
        if not self._spoken:
            self._replace(self._handle, signal.SIG_DFL)
            if self._pipe:
                _replace_wakeup(self._pipe[1], -1)

    def after_fork(self) -> None:
        self._dying, self._spoken = threading.RLock(), False
        self.release()
        for end in self._pipe or ():
            with suppress(OSError):
                os.close(end)
        self._pipe = None

    def sleep(self, seconds: float) -> None:
        if sys.platform == "win32" or not self._pipe:
            time.sleep(seconds)
            return
        poll = select.poll()
        poll.register(self._pipe[0], select.POLLIN)
        numbers = os.read(self._pipe[0], 4096) if poll.poll(seconds * 1000) else b""
        for number in set(numbers):
            if signal.getsignal(number) == self._handle:
                time.sleep(_MAIN_THREAD_GRACE_S)
                self._handle(number, None)

    def _handle(self, number: int, _frame: object) -> None:
        # If it is not this, the job's own handler has called the one that it replaced.
        if signal.getsignal(number) != self._handle:
            return
        # The other thread may have got there first. Then the job must not go on, so wait for the end.
        if not self._dying.acquire(timeout=_LAST_WORD_S):
            _die(number)
        if self._spoken:  # a repeat, as when a signal is sent to the process and to its group
            return
        self._spoken = True
        try:
            self.last_word(number)
        finally:
            _die(number)

    @staticmethod
    def _replace(old: Any, new: Any) -> bool:
        replaced = [number for number in _NUMBERS if signal.getsignal(number) == old]
        try:
            for number in replaced:
                signal.signal(number, new)
        except ValueError:  # not the main thread
            return False
        return bool(replaced)


def _replace_wakeup(old: int, new: int) -> None:
    """An event loop's own descriptor is left in place."""
    with suppress(ValueError, OSError):
        if (present := signal.set_wakeup_fd(new, warn_on_full_buffer=False)) not in (old, new):
            signal.set_wakeup_fd(present)


def _die(number: int) -> None:
    try:
        signal.signal(number, signal.SIG_DFL)
    except ValueError:  # Python lets only the main thread do that
        import ctypes

        ctypes.CDLL(None).signal(number, None)
    signal.raise_signal(number)
