"""Exit and fork hooks that can be installed late, when a first run begins."""

import atexit
import os
import threading
from collections.abc import Callable
from functools import cache


@cache
def after_fork(hook: Callable[[], object]) -> None:
    """Call `hook` in the child of every fork from now on. Asking again changes nothing."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=hook)


def after_exit_handlers(hook: Callable[[], object]) -> None:
    """Call `hook` at exit, after every `atexit` handler: the job's own may still record, or end a run."""
    atexit.register(_LastHandler(hook))


class _LastHandler:
    """`atexit` calls the newest handler first, but lets go of its handlers only when it has called all."""

    def __init__(self, hook: Callable[[], object]) -> None:
        self._hook, self._was_called = hook, False

    def __call__(self) -> None:
        self._was_called = True

    def __del__(self) -> None:
        # One that is registered during the exit is never called. `multiprocessing` drops those of a fork.
        if self._was_called or not threading.main_thread().is_alive():
            self._hook()
