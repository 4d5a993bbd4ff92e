"""Carries the current step into threads, pools and child processes.

Python does this for asyncio tasks and forks only. For the rest, the standard library's methods that
hand work over are wrapped while a run is open.
"""

import functools
import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec

from runmeter._process.patches import Patches, drop_own_frames
from runmeter._process.signals import on_main_thread
from runmeter._recording import context
from runmeter._recording.context import PARENT_VARIABLE, RUN_ID_VARIABLE, STARTED_IN
from runmeter_common.diagnostics import never_raise
from runmeter_schemas.masking import mask_name

if TYPE_CHECKING:
    from runmeter._recording.runs import Run
    from runmeter._recording.steps import Step

F = TypeVar("F", bound=Callable[..., Any])

_VARIABLES = (PARENT_VARIABLE, RUN_ID_VARIABLE)
_POPEN_ENV_POSITION = 10
_POOLS = [
    ("concurrent.futures.thread", "ThreadPoolExecutor", ["submit"]),
    ("concurrent.futures.process", "ProcessPoolExecutor", ["submit"]),
    ("multiprocessing.pool", "Pool", ["apply_async", "map", "map_async", "starmap", "starmap_async"]),
    ("multiprocessing.pool", "Pool", ["imap", "imap_unordered"]),
]

_patches = Patches()
_lock = threading.RLock()
_followed: "set[Run]" = set()
_main_thread_runs: "OrderedDict[Run, None]" = OrderedDict()


def bind(function: F) -> F:
    """The function, tied to the current step wherever it is called. It can be sent to other processes."""
    return cast(F, functools.partial(_call_within, context.current(), function))


def _call_within(step: "Step", function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = context.entered.set(step)
    try:
        return function(*args, **kwargs)
    except BaseException as error:
        drop_own_frames(error)
        raise
    finally:
        context.entered.reset(token)


def variables(step: "Step | None" = None) -> dict[str, str]:
    """The environment variables that make a job started elsewhere a child of this step."""
    with never_raise("pass the run on"):
        if address := (step or context.current()).outside_address():
            token = msgspec.json.encode(msgspec.structs.replace(address, step=mask_name(address.step)))
            return {PARENT_VARIABLE: token.decode(), RUN_ID_VARIABLE: address.run_id}
    return {}


def follow(run: "Run") -> None:
    """Carry steps over until `unfollow`."""
    import subprocess
    from multiprocessing.process import BaseProcess

    with _lock:
        if not _followed:
            _before(threading.Thread, "start", _stamp_thread)
            _before(BaseProcess, "start", _stamp_process)
            _before(subprocess.Popen, "__init__", _extend_environment)
        _followed.add(run)
        _wrap_pools()
        if not run.emitter.guest and on_main_thread():
            _main_thread_runs[run] = None
            _export()


def unfollow(run: "Run") -> None:
    with _lock:
        _followed.discard(run)
        if not _followed:
            _patches.undo()
        if _main_thread_runs:
            was_exported = next(reversed(_main_thread_runs)) is run
            _main_thread_runs.pop(run, None)
            if was_exported:
                _export()


def after_fork() -> None:
    global _lock
    _lock = threading.RLock()


def _export() -> None:
    """Name the main thread's run in the environment, for `os.system` and programs started from C."""
    if _main_thread_runs:
        if not context.exported:
            context.exported.update({name: os.environ.get(name) for name in _VARIABLES})
        os.environ.update(variables(next(reversed(_main_thread_runs))))
        return
    for name, value in context.exported.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    context.exported.clear()


def _wrap_pools() -> None:
    """Those loaded so far. One that is loaded later is found as it starts its first worker."""
    with _lock:
        for module, name, methods in _POOLS if _followed else ():
            if pool := getattr(sys.modules.get(module), name, None):
                for method in methods:
                    _before(pool, method, _bind_task)


def _before(owner: type, name: str, prepare: Callable[[Any, list[Any], dict[str, Any]], None]) -> None:
    def around(original: Callable[..., Any], self: object, /, *args: Any, **kwargs: Any) -> Any:
        positional = list(args)
        if _followed:
            with never_raise("pass the run on"):
                prepare(self, positional, kwargs)
        return original(self, *positional, **kwargs)

    _patches.wrap(owner, name, around)


def _stamp_thread(thread: threading.Thread, _args: list[Any], _kwargs: dict[str, Any]) -> None:
    _wrap_pools()
    context.hand_to(thread)


def _stamp_process(process: object, _args: list[Any], _kwargs: dict[str, Any]) -> None:
    _wrap_pools()
    setattr(process, STARTED_IN, variables().get(PARENT_VARIABLE))


def _bind_task(pool: object, args: list[Any], _kwargs: dict[str, Any]) -> None:
    if args and callable(args[0]) and type(pool).__name__ != "InterpreterPoolExecutor":
        args[0] = bind(args[0])


def _extend_environment(_popen: object, args: list[Any], kwargs: dict[str, Any]) -> None:
    given, present = kwargs.get("env"), os.environ.get(PARENT_VARIABLE)
    # An environment that the caller built for itself, not from os.environ, is left as it is.
    if len(args) > _POPEN_ENV_POSITION or (given is not None and given.get(PARENT_VARIABLE) != present):
        return
    wanted = variables()
    if wanted.get(PARENT_VARIABLE) != present:
        base = os.environ if given is None else given
        kwargs["env"] = {name: value for name, value in base.items() if name not in _VARIABLES} | wanted
