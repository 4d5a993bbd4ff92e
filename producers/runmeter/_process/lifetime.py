"""Follows the life of the process: heartbeats while it runs, forks, and each way that it can end."""

import atexit
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from runmeter._delivery import background, spools
from runmeter._process import exits, propagation
from runmeter._process.signals import StopSignals, in_foreground
from runmeter._recording import emitter, job_secrets, steps
from runmeter._recording.channels import in_use
from runmeter_common.diagnostics import never_raise
from runmeter_schemas.events import Event

if TYPE_CHECKING:
    from runmeter._recording.runs import Run

HEARTBEAT_S = 15
PUBLISH_METERS_S = 1


class _Process:
    has_run = False
    pulsing = False
    finished = False

    def __init__(self) -> None:
        self.runs: set[Run] = set()
        self.lock = threading.RLock()


_process = _Process()


def watch(run: "Run") -> None:
    """See to it that the run ends with the process, if it has not by then."""
    with _process.lock:
        _process.runs.add(run)
        keep_pulse()
        if not run._in_block:
            exits.watch()
        _stop_signals.catch()


def unwatch(run: "Run") -> None:
    """After the last run, the process is as it was before the first."""
    with _process.lock:
        _process.runs.discard(run)
        if not _process.runs:
            exits.unwatch()
            _stop_signals.release()


def keep_pulse() -> None:
    if not _process.has_run:
        finish_with_worker()
    _process.has_run = True
    if not _process.pulsing:
        background.start(_pulse)
        _process.pulsing = True


def finish_with_worker() -> None:
    """Have `finish` called if this is a worker of `multiprocessing`, which skips atexit."""
    if util := sys.modules.get("multiprocessing.util"):
        util.Finalize(None, _finish_worker, exitpriority=-100)


def stopped_at_terminal(run: "Run") -> bool:
    """Whether Ctrl-C is why the run stops, though asyncio or the job may have made something else of it."""
    return run in _process.runs and _stop_signals.interrupted_since(run._began / 1e6) and in_foreground()


def catch_up() -> None:
    """Put into the spool what waits in memory."""
    emitter.set_overflows_aside()
    for step in _open_steps():
        step.publish_meters()


def _open_steps() -> list[steps.Step]:
    return list(in_use.values())


def _pulse() -> None:
    beat_at = time.monotonic()
    while True:
        _stop_signals.sleep(PUBLISH_METERS_S)
        with never_raise("publish meters"):
            catch_up()
            if time.monotonic() - beat_at >= HEARTBEAT_S - 2 * PUBLISH_METERS_S:
                beat_at = time.monotonic()
                for step in _open_steps():
                    if step.run is step:
                        step.emitter.emit(Event(0, emitter.now(), "heartbeat"))
            job_secrets.refresh()


def _on_signal(number: int) -> None:
    for step in reversed(_open_steps()):
        step.end("stopped", signal.Signals(number).name, 128 + number)
    spools.drain_at_exit(stopping=True)


def _finish_worker() -> None:
    if sys.modules["multiprocessing"].parent_process():
        finish(sys.exception())


def finish(error: BaseException | None = None, stopping: bool = False) -> None:
    """End what is still open, and give the shippers their last moments: fewer if `stopping` on a signal."""
    if _process.finished:
        return
    _process.finished = True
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
        if _process.has_run or not is_worker() or spools.holds_memory():
            spools.drain_at_exit(stopping)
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
    exits.unwatch()
    spools.after_fork()
    emitter.after_fork()
    steps.after_fork()
    propagation.after_fork()
    if util := sys.modules.get("multiprocessing.util"):  # which is about to forget its finalizers
        util.register_after_fork(_process, lambda _: finish_with_worker())


_stop_signals = StopSignals(_on_signal)
_first_pid = os.getpid()
atexit.register(finish)  # registered early, so that it runs after the job's own handlers
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=background.before_fork, after_in_child=background.after_fork_in_child)
    os.register_at_fork(after_in_child=_after_fork)
    os.register_at_fork(
        before=_stop_signals.before_fork,
        after_in_parent=_stop_signals.after_fork_in_parent,
        after_in_child=_stop_signals.after_fork_in_child,
    )
