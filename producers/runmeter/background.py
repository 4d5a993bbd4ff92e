"""Threads that the job does not notice."""

import _thread
import signal
from collections.abc import Callable


def start(work: Callable[[], object]) -> None:
    """Call `work` on a new thread, which ends with the process. Raises RuntimeError if none can be had.

    `threading` does not list it, since some jobs wait for every thread that is listed; so `work` must not
    call `threading.current_thread`, which would add it. It takes no signals, since the system would hand
    it those that the job has blocked.
    """
    if not hasattr(signal, "pthread_sigmask"):
        _thread.start_new_thread(work, ())
        return
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # a thread inherits this
    try:
        _thread.start_new_thread(work, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
