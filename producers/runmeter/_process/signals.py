"""A last word on SIGTERM and SIGHUP, after which the process dies of the signal as it would have."""

import _signal  # type: ignore[import-not-found]
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from runmeter._process.patches import Patches
from runmeter_common.descriptors import GuardedFile

_NUMBERS = [int(getattr(signal, name)) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_MAIN_THREAD_GRACE_S = 0.2
_LAST_WORD_S = 12
_HAS_WAKEUP_API = sys.version_info >= (3, 13)

_set_handler, _set_wakeup_fd = _signal.signal, signal.set_wakeup_fd


class _LikeDefault(int):
    """A handler that `signal.getsignal` and `signal.signal` report as SIG_DFL, since they go by its value."""

    stop: Callable[[int], None]

    def __call__(self, number: int, _frame: object) -> None:
        self.stop(number)


class StopSignals:
    """Stands in for the default action, whenever that is what the job has chosen.

    Python runs handlers on the main thread, which may be deep in a database driver for an hour. So
    another thread, in `sleep`, hears of the signal through a pipe and acts if the main thread does not.
    """

    def __init__(self, last_word: Callable[[int], None]) -> None:
        self.last_word = last_word
        self._handler = _LikeDefault(signal.SIG_DFL)
        self._handler.stop = self._stop
        self._patches = Patches()
        self._pipe: tuple[GuardedFile, GuardedFile] | None = None
        self._wakeup_fd = -1
        self._catching = False
        self._pythons_handler: int | None = None  # its address in C
        self._forking = threading.local()
        self._begin()

    def _begin(self) -> None:
        self._lock, self._dying = threading.RLock(), threading.RLock()
        self._spoken = False
        self._heard: int | None = None
        self._interrupted_at = 0.0

    def catch(self) -> None:
        # The first process of a container ignores these signals unless it handles them.
        if self._catching or os.getpid() == 1 or not on_main_thread():
            return
        with self._lock:
            for number in _NUMBERS:
                if not _c_api("PyOS_getsig")(number):  # unlike Python's own view, this knows of C's handlers
                    self._handle(_set_handler, number)
            self._catching = True
            self._patches.wrap(_signal, "signal", self._around_signal)
            self._patches.wrap(signal, "set_wakeup_fd", self._around_set_wakeup_fd)
            self._patches.wrap(os, "closerange", self._around_closerange)
            self._open_pipe()

    def release(self) -> None:
        """Off the main thread, the handler has to stay. It still looks and acts like the default."""
        if self._spoken:
            return
        with self._lock:
            self._catching = False
            self._patches.undo()
            self._close_pipe()
            with suppress(ValueError):
                for number in filter(self._is_handling, _NUMBERS):
                    _set_handler(number, _signal.SIG_DFL)

    def before_fork(self) -> None:
        """Hold the signals back: Python forgets one that reaches a handler as a fork begins."""
        self._forking.blocked = signal.pthread_sigmask(signal.SIG_BLOCK, _NUMBERS)

    def restore_mask(self) -> None:
        if hasattr(self._forking, "blocked"):  # not if the hooks were installed during the fork
            signal.pthread_sigmask(signal.SIG_SETMASK, self._forking.blocked)

    def after_fork_in_child(self) -> None:
        self._begin()
        try:
            self.release()
        finally:
            self.restore_mask()

    def sleep(self, seconds: float) -> None:
        """Wait, unless a signal stops the process meanwhile."""
        deadline = time.monotonic() + seconds
        with self._lock, suppress(OSError):
            if self._catching:
                self._open_pipe()  # again, if the job has closed it
        while (left := deadline - time.monotonic()) > 0:
            self._await_signal(left)
            self._listen()
            if self._heard:
                time.sleep(_MAIN_THREAD_GRACE_S)
                self._stop(self._heard)

    def interrupted_since(self, moment: float) -> bool:
        """Whether SIGINT has arrived since then, and no other signal to stop after it."""
        self._listen()
        return self._interrupted_at >= moment

    def _handle(self, set_handler: Callable[..., Any], number: int) -> Any:
        previous = set_handler(number, self._handler)
        self._pythons_handler = _c_api("PyOS_getsig")(number)
        return previous

    def _is_handling(self, number: int) -> bool:
        is_set = _signal.getsignal(number) is self._handler
        return is_set and _c_api("PyOS_getsig")(number) == self._pythons_handler

    def _around_signal(self, original: Callable[..., Any], number: int, handler: object) -> Any:
        if not (self._catching and number in _NUMBERS and type(handler) is int and handler == signal.SIG_DFL):
            return original(number, handler)
        self._listen()  # what has arrived so far was for the job's own handler
        return self._handle(original, number)

    def _around_set_wakeup_fd(self, original: Callable[..., int], descriptor: int, /, **options: Any) -> int:
        """Event loops expect to find no descriptor there, and to leave none."""
        self._listen()
        ours = self._wakeup_fd
        if descriptor == -1:
            descriptor, options = ours, {"warn_on_full_buffer": False}
        previous = original(descriptor, **options)
        return -1 if previous == ours else previous

    def _around_closerange(self, original: Callable[..., None], *bounds: int) -> None:
        original(*bounds)
        self._listen()  # at once, as Python complains of a signal that finds the pipe closed

    def _open_pipe(self) -> None:
        if sys.platform != "win32" and not self._pipe and _can_swap_wakeup_fd():
            reader, writer = os.pipe()
            os.set_blocking(reader, False)
            os.set_blocking(writer, False)
            self._pipe = GuardedFile(reader, "r"), GuardedFile(writer, "w")
            self._replace_wakeup_fd(self._pipe[1].fileno())

    def _close_pipe(self) -> None:
        if (pipe := self._pipe) and _can_swap_wakeup_fd():
            self._pipe = None
            self._replace_wakeup_fd(-1)
            for end in pipe:
                end.close()

    def _replace_wakeup_fd(self, new: int) -> None:
        """An event loop's own descriptor is left in place."""
        old, self._wakeup_fd = self._wakeup_fd, new
        if (present := _swap_wakeup_fd(new)) != old:
            _swap_wakeup_fd(present)

    def _await_signal(self, seconds: float) -> None:
        if sys.platform == "win32" or not (pipe := self._pipe) or not all(end.is_ours for end in pipe):
            time.sleep(seconds)
            return
        poll = select.poll()
        with suppress(OSError, ValueError):  # closed meanwhile
            poll.register(pipe[0], select.POLLIN)
            poll.poll(seconds * 1000)

    def _listen(self) -> None:
        """Note the signals in the pipe, and let go of it if the job has closed either end."""
        with self._lock:
            try:
                numbers = self._pipe[0].read(2**16) if self._pipe else None
            except OSError:
                numbers = b""
            if numbers == b"":
                self._close_pipe()
            for number in numbers or b"":
                if number == signal.SIGINT:
                    self._interrupted_at = time.time()
                elif number in _NUMBERS:
                    self._interrupted_at = 0
                    if _signal.getsignal(number) is self._handler:
                        self._heard = number

    def _stop(self, number: int) -> None:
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


def on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def in_foreground() -> bool:
    """Whether this process has a terminal, and what is typed there reaches it."""
    if sys.platform == "win32":
        return True
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _can_swap_wakeup_fd() -> bool:
    return _HAS_WAKEUP_API or on_main_thread()


def _swap_wakeup_fd(descriptor: int) -> int:
    try:
        return _set_wakeup_fd(descriptor, warn_on_full_buffer=False)
    except (ValueError, OSError):  # Python checks the thread and the descriptor; its C API does not
        return int(_c_api("PySignal_SetWakeupFd", "c_int")(descriptor)) if _HAS_WAKEUP_API else -1


def _die(number: int) -> None:
    _c_api("PyOS_setsig")(number, None)  # unlike `signal.signal`, on any thread
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)


@cache
def _c_api(name: str, result: str = "c_void_p") -> Callable[..., Any]:
    import ctypes  # slow to load, so not before a run needs it

    function = ctypes.pythonapi[name]  # a copy, so that the job's own is not changed
    function.restype = getattr(ctypes, result)
    return function
