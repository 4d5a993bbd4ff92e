"""Where the current step is kept: for a task, for a thread, and for a process that another one started."""

import os
import sys
import threading
import weakref
from contextvars import ContextVar
from typing import Any

import msgspec

PARENT_VARIABLE = "RUNMETER_PARENT"
RUN_ID_VARIABLE = "RUNMETER_RUN_ID"
REPLAY_VARIABLE = "RUNMETER_REPLAY"
STARTED_IN = "_runmeter_started_in"  # an attribute of a `multiprocessing` process, which travels with it

entered: ContextVar[Any] = ContextVar("runmeter", default=None)  # the step that was entered last
_threads: dict[int, tuple[Any, object]] = {}  # where each was started, by id, as not all can be hashed
exported: dict[str, str | None] = {}  # what the environment held before this process's runs changed it


class Address(msgspec.Struct, frozen=True, omit_defaults=True):
    """What another process needs in order to join a step, or to start a run beneath it."""

    run_id: str
    root_id: str
    step: str = ""
    level: int = 20
    project: str | None = None
    context: str | None = None
    part: int = 0  # which execution of the step


def hand_to(thread: threading.Thread, step: object) -> None:
    """Make `step` the current one of a thread that is about to start."""
    key, forget = id(thread), _threads.pop
    _threads[key] = step, weakref.ref(thread, lambda _: forget(key, None))


def handed_step() -> Any:
    """The step that the calling thread was started in, or None."""
    started = _threads and _threads.get(id(threading.current_thread()))
    return started[0] if started else None


def inherited_token() -> str | None:
    """The `Address`, as JSON, of the step of another process that started this one."""
    processes = sys.modules.get("multiprocessing.process")
    if processes and hasattr(process := processes.current_process(), STARTED_IN):
        token: str | None = getattr(process, STARTED_IN)
        return token
    return (exported or os.environ).get(PARENT_VARIABLE)
