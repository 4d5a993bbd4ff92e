"""Which run or step the calling code is in."""

import os
import sys
import threading
import weakref
from contextvars import ContextVar
from functools import lru_cache
from typing import TYPE_CHECKING

import msgspec

from runmeter_common.diagnostics import never_raise

if TYPE_CHECKING:
    from runmeter._recording.steps import Step

PARENT_VARIABLE = "RUNMETER_PARENT"
RUN_ID_VARIABLE = "RUNMETER_RUN_ID"
REPLAY_VARIABLE = "RUNMETER_REPLAY"
STARTED_IN = "_runmeter_started_in"  # an attribute of a `multiprocessing` process, which travels with it

entered: "ContextVar[Step | None]" = ContextVar("runmeter", default=None)
_threads: "dict[int, tuple[Step, object]]" = {}  # where each was started, by id, as not all can be hashed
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


def current() -> "Step":
    """The innermost open step or run. Outside any, one that records nothing."""
    step = entered.get()
    if step is None and _threads and (started := _threads.get(id(threading.current_thread()))):
        step = started[0]
    while step is not None and not step.is_open:
        step = step.outer
    return step or _inherited()


def hand_to(thread: threading.Thread) -> None:
    """Make the current step that of a thread which is about to start."""
    key, forget = id(thread), _threads.pop
    _threads[key] = current(), weakref.ref(thread, lambda _: forget(key, None))


def _inherited() -> "Step":
    processes = sys.modules.get("multiprocessing.process")
    if processes and hasattr(process := processes.current_process(), STARTED_IN):
        return _from_token(getattr(process, STARTED_IN), os.getpid())
    return _from_token((exported or os.environ).get(PARENT_VARIABLE), os.getpid())


@lru_cache(maxsize=1)
def _from_token(token: str | None, _pid: int) -> "Step":
    from runmeter._recording.runs import NOWHERE, join

    if token:
        with never_raise(f"read {PARENT_VARIABLE}"):
            return join(msgspec.json.decode(token, type=Address))
    return NOWHERE
