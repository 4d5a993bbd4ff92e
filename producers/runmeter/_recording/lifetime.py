"""Follows the life of the process: heartbeats while it runs, forks, and each way that it can end."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Protocol

from runmeter._delivery import spools
from runmeter._process import background, exits, hooks, job_secrets
from runmeter._process.signals import StopSignals, in_foreground
from runmeter._recording import emitter
from runmeter._recording.channels import in_use
from runmeter_common.diagnostics import never_raise
from runmeter_schemas.events import Event, Outcome

HEARTBEAT_S = 15
PUBLISH_METERS_S = 1


class _OpenStep(Protocol):
    """What the life of the process needs of the steps and runs in `in_use`."""

    path: str
    emitter: emitter.Emitter

    def end(self, status: Outcome, message: str, code: int | None = None) -> None: ...
    def end_with(self, error: BaseException) -> None: ...
    def publish_meters(self) -> None: ...
    def leave_to_parent(self) -> None: ...


class _ProcessState:
    """What this process has begun. A fork starts afresh."""

    has_run = False
    has_heartbeat = False
    finished = False

    def __init__(self) -> None:
        self.runs: set[object] = set()
        self.lock = threading.RLock()


_state = _ProcessState()
_first_pid = os.getpid()
_hooked = threading.Lock()  # taken once, by whichever thread comes first


def install_hooks() -> None:
    """From now on, finish at exit and start afresh in a fork. Call it before anything is recorded."""
    if not _hooked.acquire(blocking=False):
        return
    hooks.after_exit_handlers(finish)
    _finish_with_worker()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=background.before_fork, after_in_child=_after_fork)
        os.register_at_fork(
            before=_stop_signals.before_fork,
            after_in_parent=_stop_signals.restore_mask,
            after_in_child=_stop_signals.after_fork_in_child,
        )


def watch(run: object, is_in_block: bool) -> None:
    """See to it that the run ends with the process, if it has not by then."""
    with _state.lock:
        _state.runs.add(run)
        start_heartbeat()
        if not is_in_block:
            exits.watch()
        _stop_signals.catch()


def unwatch(run: object) -> None:
    """After the last run, put back the functions and signal handlers that `watch` replaced."""
    with _state.lock:
        _state.runs.discard(run)
        if not _state.runs:
            exits.unwatch()
            _stop_signals.release()


def start_heartbeat() -> None:
    """Publish meters and send heartbeats, until the process ends."""
    if not _state.has_run:
        _finish_with_worker()
    _state.has_run = True
    if not _state.has_heartbeat:
        background.start(_heartbeat_loop)
        _state.has_heartbeat = True


def stopped_at_terminal(run: object, began: float) -> bool:
    """Whether Ctrl-C is why the run stops, though asyncio or the job may have made something else of it."""
    return run in _state.runs and _stop_signals.interrupted_since(began) and in_foreground()


def catch_up() -> None:
    """Put into the spool what waits in memory."""
    emitter.set_overflows_aside()
    for step in _open_steps():
        step.publish_meters()


def _open_steps() -> list[_OpenStep]:
    return list(in_use.values())


def _heartbeat_loop() -> None:
    beat_at = time.monotonic()
    while True:
        _stop_signals.sleep(PUBLISH_METERS_S)
        with never_raise("publish meters"):
            catch_up()
            if time.monotonic() - beat_at >= HEARTBEAT_S - 2 * PUBLISH_METERS_S:
                beat_at = time.monotonic()
                for step in _open_steps():
                    if not step.path:
                        step.emitter.emit(Event(0, emitter.now(), "heartbeat"))
            job_secrets.refresh()


def _on_signal(number: int) -> None:
    for step in reversed(_open_steps()):
        step.end("stopped", signal.Signals(number).name, 128 + number)
    spools.drain_at_exit(stopping=True)


def _finish_with_worker() -> None:
    """Have `finish` called if this is a worker of `multiprocessing`, which skips atexit."""
    if util := sys.modules.get("multiprocessing.util"):
        util.Finalize(None, _finish_if_worker, exitpriority=-100)


def _finish_if_worker() -> None:
    if sys.modules["multiprocessing"].parent_process():
        finish(sys.exc_info()[1])


def finish(error: BaseException | None = None, stopping: bool = False) -> None:
    """End what is still open, and give the shippers their last moments: fewer if `stopping` on a signal."""
    if _state.finished:
        return
    _state.finished = True
    with never_raise("finish"), suppress(KeyboardInterrupt):
        if error is None:
            error = exits.cause()
        emitter.set_overflows_aside()
        for step in reversed(_open_steps()):
            if error is None or (isinstance(error, SystemExit) and not error.code):
                step.end("stopped", "the process ended without calling success() or failure()")
            else:
                step.end_with(error)
        # A worker leaves its events to the process that started the run, which ships them as it ends.
        if _state.has_run or not is_worker() or spools.holds_memory():
            spools.drain_at_exit(stopping)
        if type(error) is KeyboardInterrupt:
            # Python may die of SIGINT only if the last source text that it ran raised this, and
            # imports made since (any with a named tuple) have run some. Its exit code would be 1.
            exec("raise KeyboardInterrupt")


def is_worker() -> bool:
    processes = sys.modules.get("multiprocessing.process")
    return os.getpid() != _first_pid or bool(processes and processes.parent_process())


def _after_fork() -> None:
    global _state
    _state = _ProcessState()
    background.after_fork_in_child()
    exits.unwatch()
    spools.after_fork()
    emitter.after_fork()
    for step in _open_steps():
        step.leave_to_parent()
    in_use.clear()
    if util := sys.modules.get("multiprocessing.util"):  # which is about to forget its finalizers
        util.register_after_fork(_state, lambda _: _finish_with_worker())


_stop_signals = StopSignals(_on_signal)
