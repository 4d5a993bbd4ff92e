"""Follows the life of the process: heartbeats while it runs, forks, and each way that it can end."""

import atexit
import builtins
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from runmeter import delivery, emitter, steps
from runmeter.channels import in_use
from runmeter.notices import contained
from runmeter.signals import StopSignals
from runmeter_schemas.events import Event

if TYPE_CHECKING:
    from runmeter.runs import Run

HEARTBEAT_S = 15
PUBLISH_METERS_S = 1


class _Process:
    has_run = False
    pulsing = False
    finished = False
    exit: SystemExit | None = None
    earlier_error: BaseException | None = None


_process = _Process()


def watch(run: "Run") -> None:
    _stop_signals.catch()
    keep_pulse()
    if not run._in_block:
        _process.earlier_error, _process.exit = getattr(sys, "last_value", None), None
        _note_exits()


def keep_pulse() -> None:
    if not _process.has_run and (util := sys.modules.get("multiprocessing.util")):
        util.Finalize(None, _finish_worker, exitpriority=-100)  # its workers skip atexit
    _process.has_run = True
    if not _process.pulsing:
        _process.pulsing = True
        threading.Thread(target=_pulse, name="runmeter-pulse", daemon=True).start()


def unwatch() -> None:
    if not any(step.emitter.spool for step in _open_steps()):
        _stop_signals.release()


def publish_meters() -> None:
    for step in _open_steps():
        step.publish_meters()


def _open_steps() -> list[steps.Step]:
    return list(in_use.values())


def _pulse() -> None:
    beat_at = time.monotonic()
    while True:
        _stop_signals.sleep(PUBLISH_METERS_S)
        with contained("publish meters"):
            publish_meters()
            if time.monotonic() - beat_at >= HEARTBEAT_S - 2 * PUBLISH_METERS_S:
                beat_at = time.monotonic()
                for step in _open_steps():
                    if step.run is step:
                        step.emitter.emit(Event(0, emitter.now(), "heartbeat"))


def _on_signal(number: int) -> None:
    for step in reversed(_open_steps()):
        step.end("stopped", signal.Signals(number).name, 128 + number)
    delivery.drain_at_exit()


class _NotingExit:
    """`sys.exit` or `exit`, noting the code, which Python does not tell exit handlers."""

    def __init__(self, original: Callable[..., Any]) -> None:
        self.original = original

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        try:
            self.original(*args, **kwargs)
        except SystemExit as error:
            if threading.current_thread() is threading.main_thread():
                _process.exit = SystemExit(error.code)
            raise


def _note_exits() -> None:
    for module, name in ((sys, "exit"), (builtins, "exit"), (builtins, "quit")):
        if hasattr(module, name) and not isinstance(getattr(module, name), _NotingExit):
            setattr(module, name, _NotingExit(getattr(module, name)))


def _finish_worker() -> None:
    if sys.modules["multiprocessing"].parent_process():
        finish(sys.exception())


def finish(error: BaseException | None = None) -> None:
    """End what is still open, and give the shippers their last moments."""
    if _process.finished:
        return
    _process.finished = True
    with contained("finish"), suppress(KeyboardInterrupt):
        uncaught = getattr(sys, "last_value", None)
        if error is None and uncaught is not _process.earlier_error and not hasattr(sys, "ps1"):
            error = uncaught
        if error is None and _process.exit and _process.exit.code:
            error = _process.exit
        for step in reversed(_open_steps()):
            if error is None or (isinstance(error, SystemExit) and not error.code):
                step.end("stopped", "the process ended without calling success() or failure()")
            else:
                step.end_with(error)
        # A worker leaves its events to the process that started the run, which ships them as it ends.
        if _process.has_run or not is_worker():
            delivery.drain_at_exit()
        if type(error) is KeyboardInterrupt:
            # Python 3.11 dies of SIGINT only if the last source text that it ran raised this, and
            # imports made since (any with a named tuple) have run some. Its exit code would be 1.
            exec("raise KeyboardInterrupt")


def is_worker() -> bool:
    processes = sys.modules.get("multiprocessing.process")
    return os.getpid() != _first_pid or bool(processes and processes.parent_process())


def _after_fork() -> None:
    global _process
    _process = _Process()
    delivery.resume_loading()
    delivery.after_fork()
    emitter.after_fork()
    steps.after_fork()
    _stop_signals.after_fork()


_stop_signals = StopSignals(_on_signal)
_first_pid = os.getpid()
atexit.register(finish)  # registered early, so that it runs after the job's own handlers
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=delivery.pause_loading, after_in_parent=delivery.resume_loading, after_in_child=_after_fork
    )
