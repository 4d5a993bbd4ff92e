"""Record what a job does: its runs, steps, log lines, row counts and changed records."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

from runmeter._delivery import spools
from runmeter._process.context import REPLAY_VARIABLE
from runmeter._recording import lifetime
from runmeter._recording.channels import Channel, find_channel, last_line_number
from runmeter._recording.failures import Die
from runmeter._recording.meters import Bands, Meter
from runmeter._recording.runs import Run, RunOptions
from runmeter._recording.steps import Step, current, propagator
from runmeter_common.diagnostics import never_raise

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from runmeter._journal.errors import JournalError
    from runmeter._journal.replaying import replay
    from runmeter._journal.tasks import task
    from runmeter._recording.logging_bridge import LogHandler, capture_logging, mirror_to_logging

__all__ = [
    "Channel",
    "Die",
    "JournalError",
    "LogHandler",
    "Meter",
    "Run",
    "Step",
    "bind",
    "capture_logging",
    "channel",
    "current",
    "find_channel",
    "flush",
    "last_line_number",
    "log",
    "meter",
    "mirror_to_logging",
    "replay",
    "run",
    "start",
    "step",
    "summary",
    "task",
    "variables",
]

F = TypeVar("F", bound=Callable[..., Any])

bind, variables = propagator.bind, propagator.variables

# These would slow down `import runmeter` for the jobs that do not use them.
_LOADED_ON_USE = {
    "LogHandler": "_recording.logging_bridge",
    "capture_logging": "_recording.logging_bridge",
    "mirror_to_logging": "_recording.logging_bridge",
    "JournalError": "_journal.errors",
    "replay": "_journal.replaying",
    "task": "_journal.tasks",
}


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module 'runmeter' has no attribute {name!r}")
    return getattr(importlib.import_module(f"runmeter.{_LOADED_ON_USE[name]}"), name)


@overload
def run(job: str, **options: Unpack[RunOptions]) -> Run: ...
@overload
def run(job: F) -> F: ...
def run(job: str | F, **options: Unpack[RunOptions]) -> Run | F:
    """A run of a job, for `with` or as a decorator. An exception marks it failed and propagates."""
    return _new_run(_name_of(job), {})(job) if callable(job) else _new_run(job, options)


def start(job: str, **options: Unpack[RunOptions]) -> Run:
    """Start a run that lasts until `success`, `failure` or the end of the process."""
    return _new_run(job, options).start()


@overload
def step(name: str) -> Step: ...
@overload
def step(name: F) -> F: ...
def step(name: str | F) -> Step | F:
    """A step of whichever run or step is current when it begins, for `with` or as a decorator."""
    return Step(_name_of(name))(name) if callable(name) else Step(name)


def meter(label: str, reference: str | float | Meter | None = None, bands: Bands | None = None) -> Meter:
    """A meter of the current step."""
    return current().meter(label, reference, bands)


def channel(name: str) -> Channel:
    """A named log channel of the current step."""
    return current().channel(name)


def summary(result: object = None, /, **objects: object) -> None:
    """Record what the current step changed."""
    current().summary(result, **objects)


def flush(timeout: float = 10) -> bool:
    """Wait until all that is recorded so far is acknowledged. False if it is not, in time or at all."""
    with never_raise("flush"):
        lifetime.catch_up()
        return spools.drain(timeout)
    return False


def _new_run(job: str, options: RunOptions) -> Run:
    if REPLAY_VARIABLE in os.environ:  # the run must take over its journal, though its tasks may come later
        with never_raise("prepare the replay"):
            from runmeter._journal.attempts import journals  # slow to load

            journals.attach()
    return Run(job, **options)


def _name_of(function: object) -> str:
    return getattr(getattr(function, "func", function), "__name__", type(function).__name__)


class _CurrentLog:
    def __getattr__(self, name: str) -> Any:
        return getattr(current().log, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(current().log, name, value)


log = cast(Channel, _CurrentLog())  # the channel of whichever step is current at each call
