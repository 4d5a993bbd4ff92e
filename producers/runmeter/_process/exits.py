"""What ended the program, which Python does not tell exit handlers."""

import builtins
import sys
import threading
from collections.abc import Callable
from types import CodeType
from typing import Any

from runmeter._process.patches import Patches
from runmeter._process.signals import on_main_thread

_UNASSIGNED_TOOLS = (4, 3)  # of `sys.monitoring`
_WORKER = "BaseProcess._bootstrap"  # a process of `multiprocessing` begins above this

_patches = Patches()
_earlier_error: BaseException | None = None
_raised: BaseException | None = None
_monitored: tuple[int, CodeType] | None = None


def watch() -> None:
    global _earlier_error, _raised
    _earlier_error, _raised = getattr(sys, "last_value", None), None
    if _monitored or _monitor():
        return
    for module, name in ((sys, "exit"), (builtins, "exit"), (builtins, "quit")):
        if hasattr(module, name):
            _patches.wrap(module, name, _around_exit)


def unwatch() -> None:
    global _monitored, _raised
    _patches.undo()
    if sys.version_info >= (3, 15) and _monitored:
        tool, code = _monitored
        sys.monitoring.set_local_events(tool, code, 0)
        sys.monitoring.free_tool_id(tool)
    _monitored = _raised = None


def cause() -> BaseException | None:
    """The exception that has ended the program since `watch`, if that is known."""
    uncaught = getattr(sys, "last_value", None)
    return _raised if uncaught is _earlier_error or hasattr(sys, "ps1") else uncaught


def _monitor() -> bool:
    """Hear of an exception as it leaves the program's outermost frame, if Python allows that.

    Before 3.15 it reports such events for all frames or none, which would slow every exception.
    """
    global _monitored
    if sys.version_info >= (3, 15):
        events = sys.monitoring
        tool = next((tool for tool in _UNASSIGNED_TOOLS if events.get_tool(tool) is None), None)
        if tool and (code := _outermost_code()):
            events.use_tool_id(tool, "runmeter")
            _monitored = tool, code
            events.register_callback(tool, events.events.PY_UNWIND, _on_unwind)
            events.set_local_events(tool, code, events.events.PY_UNWIND)
    return _monitored is not None


def _outermost_code() -> CodeType | None:
    """The code of the main thread's outermost frame."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and frame.f_back and getattr(frame.f_back.f_code, "co_qualname", "") != _WORKER:
        frame = frame.f_back
    return frame.f_code if frame else None


def _on_unwind(_code: CodeType, _offset: int, error: BaseException) -> None:
    global _raised
    # A copy of an exit, whose traceback would keep the job's objects alive.
    _raised = SystemExit(error.code) if isinstance(error, SystemExit) else error


def _around_exit(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    global _raised
    try:
        original(*args, **kwargs)
    except SystemExit as error:
        if on_main_thread():
            _raised = SystemExit(error.code)
        raise
