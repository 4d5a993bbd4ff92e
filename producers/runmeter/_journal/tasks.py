"""`@runmeter.task`: a step whose result a replay can reuse."""

import functools
import inspect
import os
import sys
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from types import FunctionType
from typing import Any, NoReturn, TypeVar, cast, overload
from weakref import WeakKeyDictionary

from msgspec import Raw

from runmeter._journal import calls, dependencies, fingerprints, results
from runmeter._journal.attempts import check_outsider, journals
from runmeter._journal.entries import Uses
from runmeter._journal.errors import JournalError, ReplayStopped
from runmeter._journal.matching import NEW, PARAMETER, Call, Decision, defined, is_named
from runmeter._journal.writer import JournalWriter
from runmeter._process.context import REPLAY_VARIABLE
from runmeter._recording.decorating import run_within
from runmeter._recording.lifetime import is_worker
from runmeter._recording.steps import BaseRun, current
from runmeter._recording.values import valid_text
from runmeter_common.diagnostics import never_raise, warn_once
from runmeter_schemas.events import Event

F = TypeVar("F", bound=Callable[..., Any])

_POLL_S = 0.02
_NOTHING = object()


@overload
def task(function: F, /) -> F: ...
@overload
def task(*, name: str | None = None, ignore: Collection[str] = ()) -> Callable[[F], F]: ...
def task(function: Any = None, /, *, name: str | None = None, ignore: Collection[str] = ()) -> Any:
    """Make each call a journaled step, which a replay skips if it finished.

    `name` stands for the function's. The arguments, constants, functions and run parameters in
    `ignore` are not compared with the record.
    """
    if function is None or isinstance(function, str):
        return functools.partial(task, name=function or name, ignore=ignore)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(task(name=name, ignore=ignore)(function.__func__))
    journals.attach()
    return _wrap(_Task(function, name, [ignore] if isinstance(ignore, str) else ignore), function)


class _Task:
    def __init__(self, function: Any, name: str | None, ignore: Collection[str]) -> None:
        named = getattr(function, "func", function)
        own_name = getattr(named, "__qualname__", type(named).__qualname__).rpartition("<locals>.")[2]
        self.name = valid_text(name or own_name)
        self.step_name = name or own_name.rpartition(".")[2]
        self.package = (getattr(named, "__module__", None) or "").partition(".")[0]
        self.function, self.ignore = function, ignore
        self._uses: WeakKeyDictionary[JournalWriter, dict[frozenset[int], Uses]] = WeakKeyDictionary()
        self.code = ""
        with never_raise(f"fingerprint task {self.name}"):
            self.code = fingerprints.of_code(function)  # now, as the file may be edited while the job runs
        defined[self.name].add(self.code)
        parameters: list[inspect.Parameter] = []
        with suppress(ValueError):  # a built-in may have no signature
            parameters += inspect.signature(function).parameters.values()
        self.positional = [arg.name for arg in parameters if arg.kind <= arg.POSITIONAL_OR_KEYWORD]
        self.defaults = {arg.name: arg.default for arg in parameters if arg.default is not arg.empty}
        if inspect.ismethod(function):
            self.defaults["self"] = function.__self__
        elif isinstance(function, functools.partial):
            self.defaults["*bound"] = function.args

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        values = {**self.defaults, **dict(zip(self.positional, args, strict=False)), **kwargs}
        if extra := args[len(self.positional) :]:
            values["*args"] = extra
        return {valid_text(name): value for name, value in values.items() if name not in self.ignore}

    def fingerprint(self, arguments: dict[str, Any], code: list[Any] | None = None) -> dict[str, str]:
        return {name: fingerprints.of_value(value, self.package, code) for name, value in arguments.items()}

    def uses(self, journal: JournalWriter, run: BaseRun, passed: list[Any]) -> Uses:
        """What a call depends on. `passed`, the code among its arguments, is searched once in a run."""
        distinct = {id(code.__code__ if type(code) is FunctionType else code): code for code in passed}
        known = self._uses.setdefault(journal, {})
        if (key := frozenset(distinct)) not in known:
            found = {}
            with never_raise(f"find what task {self.name} uses"):
                found = dependencies.of_task(self.function, distinct.values(), self.package)
            kept = {valid_text(name): found[name] for name in found if not is_named(name, self.ignore)}
            known[key] = kept or {self.name: self.code}  # as empty would mean unknown
        parameters = journals.parameters_of(run, journal).items()
        return known[key] | {
            PARAMETER + name: seen
            for name, seen in parameters
            if name.partition(" of ")[0] not in self.ignore
        }


class _TaskStep(calls.JournaledStep):
    result: Any = _NOTHING
    is_reused = False
    _error: BaseException | None = None

    def __init__(self, task: _Task, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        here = current()
        super().__init__(task.step_name, here)
        self.journal = journal = journals.journal_of(here.run)
        if REPLAY_VARIABLE in os.environ and not (journal and journal.header.attempts):
            check_outsider(task.name, here.run)
        if journal:
            path = valid_text(f"{here.path}/{self.name}" if here.path else self.name)
            self._task, self._arguments = task, task.by_name(args, kwargs)
            passed = [type(first) for first in args[:1]]  # `self` has methods, even if it is ignored
            fingerprint = task.fingerprint(self._arguments, passed)
            uses = task.uses(journal, here.run, passed)
            self._call = Call(*calls.enclosing(journal, here), path, task.name, fingerprint, task.code, uses)

    def is_settled(self, concurrent: bool) -> bool:
        """Decide whether to run or to reuse, and journal that. False means to ask again shortly."""
        if not (journal := self.journal):
            return True
        with never_raise("journal a task"), journal:
            if not journal.halted:
                decision = journal.matcher.decide(self._call, concurrent)
                if decision.action == "wait":
                    return False
                self._follow(journal, decision)
        if journal.halted:
            _halt(journal.halted)
        return True

    def _follow(self, journal: JournalWriter, decision: Decision) -> None:
        call, record = self._call, decision.record
        if decision.action == "stop":
            message = f"replay stopped: {decision.value}"
            journal.append("error", task=call.task, step=call.step, message=message, halts=True)
            journal.halted = message
            warn_once(message)
        elif decision.action == "reuse" and record:
            self.result, self.is_reused = decision.value, True
            calls.note(journal, "reused", call, record, record.run)
            if vague := [name for name, seen in call.args.items() if seen.startswith(fingerprints.BY_TYPE)]:
                warn_once(
                    f"reusing task {call.task}; part of {', '.join(vague)} could be compared by type only"
                )
        else:
            self.scope = record.id if record else NEW
            self.number = calls.note(journal, "start", call, record)

    def end_with(self, error: BaseException) -> None:
        self._error = error
        super().end_with(error)

    def _finish(self, event: Event) -> None:
        if self.is_reused:
            self.status = event.status = "reused"
            event.duration_us = None
        elif self.journal:
            with never_raise("journal a task"):
                calls.close(self.journal, self.number, event, self._error, **self._outcome())
        self.result, self._error, self._arguments = None, None, {}  # a step outlives its call
        super()._finish(event)

    def _outcome(self) -> dict[str, Any]:
        if self.result is _NOTHING:
            return {"message": "result not stored: the task is a generator, or did not return"}
        try:
            result = Raw(results.encode(self.result))
        except results.Unstorable as error:
            return {"message": f"result not stored: {error}"}
        after = self._task.fingerprint(self._arguments)
        return {"result": result, "altered": [name for name in after if after[name] != self._call.args[name]]}


def _halt(message: str) -> NoReturn:
    processes = sys.modules.get("multiprocessing")
    if processes and processes.parent_process():  # a pool would wait for ever on a worker that exited
        raise JournalError(message)
    raise ReplayStopped(1)


def _wrap(task: _Task, function: F) -> F:
    def settled(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _TaskStep:
        step = _TaskStep(task, args, kwargs)
        concurrent = threading.current_thread() is not threading.main_thread() or is_worker()
        while not step.is_settled(concurrent):
            time.sleep(_POLL_S)
        return step

    def plain(*args: Any, **kwargs: Any) -> Any:
        with settled(args, kwargs) as step:
            if not step.is_reused:
                step.result = function(*args, **kwargs)
            return step.result

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        step = _TaskStep(task, args, kwargs)
        while not step.is_settled(concurrent=True):
            import asyncio  # slow to load, and loaded already if this is reached

            await asyncio.sleep(_POLL_S)
        with step:
            if not step.is_reused:
                step.result = await function(*args, **kwargs)
            return step.result

    def generator(*args: Any, **kwargs: Any) -> Any:
        return run_within(lambda: settled(args, kwargs), function)(*args, **kwargs)

    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        return cast(F, functools.wraps(function)(generator))
    return cast(F, functools.wraps(function)(coroutine if inspect.iscoroutinefunction(function) else plain))
