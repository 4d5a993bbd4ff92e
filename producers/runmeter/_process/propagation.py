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
from typing import Any, Protocol, TypeVar, cast

import msgspec

from runmeter._process import context, hooks
from runmeter._process.context import PARENT_VARIABLE, RUN_ID_VARIABLE, STARTED_IN
from runmeter._process.patches import Patches, drop_own_frames
from runmeter._process.signals import on_main_thread
from runmeter_common.diagnostics import never_raise
from runmeter_schemas.masking import mask_name

F = TypeVar("F", bound=Callable[..., Any])

_VARIABLES = (PARENT_VARIABLE, RUN_ID_VARIABLE)
_POPEN_ENV_POSITION = 10
_POOLS = [
    ("concurrent.futures.thread", "ThreadPoolExecutor", ["submit"]),
    ("concurrent.futures.process", "ProcessPoolExecutor", ["submit"]),
    ("multiprocessing.pool", "Pool", ["apply_async", "map", "map_async", "starmap", "starmap_async"]),
    ("multiprocessing.pool", "Pool", ["imap", "imap_unordered"]),
]


class Addressed(Protocol):
    """A step, as far as passing it on goes."""

    def outside_address(self) -> context.Address | None: ...


class Propagator:
    """Passes on the step that `current` gives, from the first `follow` until the last `unfollow`."""

    def __init__(self, current: Callable[[], Addressed]) -> None:
        self._current = current
        self._patches = Patches()
        self._followed: set[Addressed] = set()
        self._exported: OrderedDict[Addressed, None] = OrderedDict()  # the main thread's open runs
        self._reset_lock()

    def bind(self, function: F) -> F:
        """The function, tied to the current step wherever it is called. It can be sent to other processes."""
        return cast(F, functools.partial(_call_within, self._current(), function))

    def variables(self, step: Addressed | None = None) -> dict[str, str]:
        """The environment variables that make a job started elsewhere a child of this step."""
        with never_raise("pass the run on"):
            if address := (step or self._current()).outside_address():
                token = msgspec.json.encode(msgspec.structs.replace(address, step=mask_name(address.step)))
                return {PARENT_VARIABLE: token.decode(), RUN_ID_VARIABLE: address.run_id}
        return {}

    def follow(self, run: Addressed, export: bool = False) -> None:
        """With `export`, a run of the main thread is also named in this process's environment."""
        import subprocess  # slow to load, like the next, so not before a run needs them
        from multiprocessing.process import BaseProcess

        hooks.after_fork(self._reset_lock)
        with self._lock:
            if not self._followed:
                self._before(threading.Thread, "start", self._stamp_thread)
                self._before(BaseProcess, "start", self._stamp_process)
                self._before(subprocess.Popen, "__init__", self._extend_environment)
            self._followed.add(run)
            self._wrap_pools()
            if export and on_main_thread():
                self._exported[run] = None
                self._export()

    def unfollow(self, run: Addressed) -> None:
        with self._lock:
            self._followed.discard(run)
            if not self._followed:
                self._patches.undo()
            was_innermost = next(reversed(self._exported), None) is run
            self._exported.pop(run, None)
            if was_innermost:
                self._export()

    def _reset_lock(self) -> None:
        self._lock = threading.RLock()

    def _export(self) -> None:
        """Name the main thread's run in the environment, for `os.system` and programs started from C."""
        if self._exported:
            if not context.exported:
                context.exported.update({name: os.environ.get(name) for name in _VARIABLES})
            os.environ.update(self.variables(next(reversed(self._exported))))
            return
        for name, value in context.exported.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        context.exported.clear()

    def _wrap_pools(self) -> None:
        """Wrap those loaded so far. One that is loaded later is found as it starts its first worker."""
        with self._lock:
            for module, name, methods in _POOLS if self._followed else ():
                if pool := getattr(sys.modules.get(module), name, None):
                    for method in methods:
                        self._before(pool, method, self._bind_task)

    def _before(self, owner: type, name: str, prepare: Callable[..., None]) -> None:
        """Let `prepare(instance, args, kwargs)` change the arguments of each call of a method."""

        def around(original: Callable[..., Any], instance: object, /, *args: Any, **kwargs: Any) -> Any:
            positional = list(args)
            if self._followed:
                with never_raise("pass the run on"):
                    prepare(instance, positional, kwargs)
            return original(instance, *positional, **kwargs)

        self._patches.wrap(owner, name, around)

    def _stamp_thread(self, thread: threading.Thread, *_: object) -> None:
        self._wrap_pools()
        context.hand_to(thread, self._current())

    def _stamp_process(self, process: object, *_: object) -> None:
        self._wrap_pools()
        setattr(process, STARTED_IN, self.variables().get(PARENT_VARIABLE))

    def _bind_task(self, pool: object, args: list[Any], _kwargs: object) -> None:
        if args and callable(args[0]) and type(pool).__name__ != "InterpreterPoolExecutor":
            args[0] = self.bind(args[0])

    def _extend_environment(self, _popen: object, args: list[Any], kwargs: dict[str, Any]) -> None:
        given, present = kwargs.get("env"), os.environ.get(PARENT_VARIABLE)
        # An environment that the caller built for itself, not from os.environ, is left as it is.
        if len(args) > _POPEN_ENV_POSITION or (given is not None and given.get(PARENT_VARIABLE) != present):
            return
        wanted = self.variables()
        if wanted.get(PARENT_VARIABLE) != present:
            base = os.environ if given is None else given
            kwargs["env"] = {name: value for name, value in base.items() if name not in _VARIABLES} | wanted


def _call_within(step: object, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = context.entered.set(step)
    try:
        return function(*args, **kwargs)
    except BaseException as error:
        drop_own_frames(error)
        raise
    finally:
        context.entered.reset(token)
