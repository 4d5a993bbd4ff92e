"""Which run or step the calling code is in."""

import os
import sys
import threading
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import msgspec

from runmeter.notices import contained

if TYPE_CHECKING:
    from runmeter.steps import Step

PARENT_VARIABLE = "RUNMETER_PARENT"
RUN_ID_VARIABLE = "RUNMETER_RUN_ID"
REPLAY_VARIABLE = "RUNMETER_REPLAY"
STARTED_IN = "_runmeter_started_in"  # an attribute of threads and processes

entered: "ContextVar[Step | None]" = ContextVar("runmeter", default=None)
exported: dict[str, str | None] = {}  # what the environment held before this process's runs changed it


class Address(msgspec.Struct, frozen=True, omit_defaults=True):
    """What another process needs in order to join a step, or to start a run beneath it."""

    run_id: str
    root_id: str
    step: str = ""
    level: int = 20
    project: str | None = None
    context: str | None = None


def current() -> "Step":
    """The innermost open step or run. Outside any, one that records nothing."""
    step = entered.get() or getattr(threading.current_thread(), STARTED_IN, None)
    while step is not None and not step.is_open:
        step = step.outer
    return step or _inherited()


def _inherited() -> "Step":
    processes = sys.modules.get("multiprocessing.process")
    if processes and hasattr(process := processes.current_process(), STARTED_IN):
        return _from_token(getattr(process, STARTED_IN), os.getpid())
    return _from_token((exported or os.environ).get(PARENT_VARIABLE), os.getpid())


@lru_cache(maxsize=1)
def _from_token(token: str | None, _pid: int) -> "Step":
    from runmeter.runs import join

    if token:
        with contained(f"read {PARENT_VARIABLE}"):
            return join(msgspec.json.decode(token, type=Address))
    return _nowhere()


@cache
def _nowhere() -> "Step":
    from runmeter.runs import placeholder

    return placeholder()
