"""Threads that the job does not notice."""

import _thread
import re
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_FORK_WARNING = re.compile(r"This process \(pid=\d+\) is multi-threaded")
_running: set[object] = set()


def start(work: Callable[[], object]) -> None:
    """Call `work` on a new thread, which ends with the process. Raises RuntimeError if none can be had.

    `threading` does not list it, since some jobs wait for every thread that is listed; so `work` must not
    call `threading.current_thread`, which would add it. It takes no signals, since the system would hand
    it those that the job has blocked.
    """
    _running.add(token := object())  # now, as the job may fork before the thread has run
    can_block = hasattr(signal, "pthread_sigmask")
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()) if can_block else ()
    try:
        _thread.start_new_thread(_run, (work, token))  # which inherits the mask
    except RuntimeError:
        _running.discard(token)
        raise
    finally:
        if can_block:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def before_fork() -> None:
    """Keep Python from warning that the process has threads, if they are all ours."""
    _drop_filter()
    caller = sys._getframe().f_back
    will_warn = sys.version_info >= (3, 12) and caller and caller.f_globals.get("__name__") != "subprocess"
    if will_warn and _running and _thread._count() <= len(_running):
        warnings.filters.insert(0, _FILTER)  # type: ignore[attr-defined]


def after_fork_in_child() -> None:
    _running.clear()
    _drop_filter()


def _run(work: Callable[[], object], token: object) -> None:
    try:
        work()
    finally:
        _running.discard(token)


class _OneForkWarning:
    """A filter's pattern that removes the filter once it has served: Python warns after all fork hooks."""

    pattern = _FORK_WARNING.pattern

    def match(self, text: str) -> bool:
        if found := bool(_FORK_WARNING.match(text)):
            _drop_filter()
        return found


def _drop_filter() -> None:
    with suppress(ValueError):
        warnings.filters.remove(_FILTER)  # type: ignore[attr-defined]


_FILTER: tuple[Any, ...] = ("ignore", _OneForkWarning(), DeprecationWarning, None, 0)
