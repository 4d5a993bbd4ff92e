"""Steps, and which one is current.

A process that another one started joins a step of that one, so the stand-ins for those are here too.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import lru_cache
from time import perf_counter_ns, time_ns
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import msgspec

from runmeter._delivery import spools
from runmeter._delivery.spool import Spool
from runmeter._process import context
from runmeter._process.context import PARENT_VARIABLE, Address
from runmeter._process.propagation import Propagator
from runmeter._recording import failures, lifetime
from runmeter._recording.channels import Channel, in_use
from runmeter._recording.decorating import run_within
from runmeter._recording.emitter import Emitter, boundary, overflows
from runmeter._recording.failures import Die, Ending
from runmeter._recording.levels import DEFAULT_RANK
from runmeter._recording.meters import Bands, Meter
from runmeter._recording.summaries import Summary
from runmeter._recording.values import as_int, as_name, as_text
from runmeter_common.diagnostics import never_raise
from runmeter_common.settings import Settings
from runmeter_schemas.events import Event, Outcome, RunHeader
from runmeter_schemas.levels import TALEND_PRIORITIES

if TYPE_CHECKING:
    from typing_extensions import Self

F = TypeVar("F", bound=Callable[..., Any])

_SUCCESS = Ending("success")
_MOST_JOINED = 256


class Step:
    """A timed part of a run. Use it in `with` or `async with`, or as a decorator."""

    # Until it begins, these three are those of `NOWHERE`.
    run: BaseRun
    log: Channel
    emitter: Emitter
    path = ""  # the names from the outermost step inward, joined by "/"
    part = 0
    is_open = False
    status: Outcome | None = None
    outer: Step | None = None  # where the calling code was before this began
    _ending = _SUCCESS
    _in_block = False

    def __init__(self, name: object, parent: Step | None = None) -> None:
        self.name = as_name(name)
        self.parent = parent
        self._meters: dict[str, Meter] = {}

    def step(self, name: str) -> Step:
        return Step(name, self)

    def meter(
        self, label: str, reference: str | float | Meter | None = None, bands: Bands | None = None
    ) -> Meter:
        """This step's meter of that label. `reference` and `bands` count the first time they are given."""
        if type(label) is not str or (meter := self._meters.get(label)) is None:
            label = as_name(label)
            meter = self._meters.setdefault(label, Meter(self, label))
        if reference is not None and not meter._has_reference:
            meter.refer_to(reference)
        if bands is not None and not meter._has_bands:
            meter.set_bands(bands)
        return meter

    def channel(self, name: str) -> Channel:
        return self.log.channel(name)

    def summary(self, result: object = None, /, **objects: object) -> None:
        """Record what changed. Each keyword names an object, and each of its rows is a record."""
        self._summarize(result, objects)

    def warn(self, message: object, *, code: int | None = None, priority: int = 4) -> None:
        """Talend's tWarn. Priorities run from 1 (trace) through 4 (warning) to 6 (fatal)."""
        self.log.log(TALEND_PRIORITIES.get(as_int(priority), "warning"), message, **_coded(code))

    def die(self, message: object, *, code: int | None = None, priority: int = 5) -> NoReturn:
        """Talend's tDie: log the message and raise `Die`, which fails each step and run that it leaves."""
        error = Die(as_text(message), code)
        self._log_death(error, priority)
        raise error

    def success(self, result: object = None, /, **objects: object) -> None:
        """End well, with a message or a summary. In a `with` block, it takes effect as the block ends."""
        self._conclude("success", result, objects, None)

    def failure(self, result: object = None, /, *, code: int | None = None, **objects: object) -> None:
        """End badly without raising, and otherwise like `success`."""
        self._conclude("failure", result, objects, as_int(code))

    def start(self) -> Self:
        """Begin without a `with` block. Call `success`, `failure` or `end` later."""
        try:  # `boundary` is inline here and in `end`, which the published cost of a step needs
            self.outer = outer = current()
            self._begin(self.parent or outer)
            self.status, self._ending, self._meters = None, _SUCCESS, {}
            self._clock = perf_counter_ns()
            self.is_open = True
            in_use[self.log] = self
            self.run._open_steps[self] = None
            context.entered.set(self)
        except RecursionError:
            overflows[self.emitter, "a start"] = None
        except Exception as error:
            self.emitter.set_aside("a start", error)
        return self

    def end(
        self, status: Outcome, message: str | None = None, code: int | None = None, label: str | None = None
    ) -> None:
        """End now. Only the first call counts, and only in the process that began it."""
        try:
            if in_use.pop(self.log, None) is None:
                return
            duration_us = (perf_counter_ns() - self._clock) // 1000
            self.is_open, self.status = False, status
            self.run._open_steps.pop(self, None)
            if context.entered.get() is self:
                context.entered.set(self.outer)
            if self._meters:
                self.publish_meters(final=True)
            event = Event(0, time_ns() // 1000, "step_end", step=self.path, part=self.part, status=status)
            event.duration_us, event.message, event.code, event.label = duration_us, message, code, label
            self._finish(event)
        except RecursionError:
            overflows[self.emitter, "an ending"] = None
        except Exception as error:
            self.emitter.set_aside("an ending", error)

    @boundary("an ending")
    def end_with(self, error: BaseException) -> None:
        """End as this exception implies, logging it unless an inner step has."""
        if self.log in in_use:
            self.end(*self._judge(error) or Ending("failure", type(error).__name__))

    def publish_meters(self, final: bool = False) -> None:
        for meter in list(self._meters.values()):
            meter.publish(final)

    def leave_to_parent(self) -> None:
        """In a fork: this step is the parent's to end, and the fork only adds to it."""
        self.publish_meters(final=True)
        self.run._open_steps.clear()

    def address(self) -> Address | None:
        """What another process needs in order to join this step. None where nothing is recorded."""
        if not self.emitter.spool:
            return self.parent.address() if self.parent else None
        header = self.emitter.header
        root_id = header.root_id or header.id
        return Address(
            header.id, root_id, self.path, self.log._rank, header.project, header.context, self.part
        )

    def outside_address(self) -> Address | None:
        """As `address`, but None in a run that a test keeps to itself."""
        return None if self.run.capturing else self.address()

    def __enter__(self) -> Self:
        self._in_block = True
        return self if self.is_open else self.start()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._in_block = False
        if error is None:
            self.end(*self._ending)
        else:
            self.end_with(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exception: Any) -> None:
        self.__exit__(*exception)

    def __call__(self, function: F) -> F:
        return run_within(self._another, function)

    def __reduce__(self) -> tuple[Any, ...]:
        return join, (self.outside_address(),)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.path or self.name!r}>"

    def _another(self) -> Step:
        return Step(self.name, self.parent)

    def _attach(self, parent: Step) -> None:
        path = f"{parent.path}/{self.name}" if parent.path else self.name
        self.path = path = path if len(path) < 500 else as_name(path)
        self.parent, self.run, self.part = parent, parent.run, next(parent.emitter.parts)
        self.emitter = emitter = parent.emitter
        self.log = Channel(self.name, parent.log, emitter, path, parent.log._rank, None)

    def _begin(self, parent: Step) -> None:
        self._attach(parent)
        self._began = time_ns() // 1000
        self.emitter.emit(Event(0, self._began, "step_start", step=self.path, part=self.part))

    def _finish(self, event: Event) -> None:
        self.emitter.emit(event)

    @boundary("an exception")
    def _judge(self, error: BaseException) -> Ending:
        ending = failures.ending_of(error)
        if isinstance(error, SystemExit):
            if ending.status == "success" or self._ending.status == "failure":
                ending = self._ending._replace(code=self._ending.code or ending.code)
        elif ending.status == "failure" and not failures.logged_since(error, self._began):
            self._log_error(error)
        return ending

    @boundary("an exception")
    def _log_error(self, error: BaseException) -> None:
        self.log._write("error", failures.headline(error), {"exc_info": error})

    @boundary("a log line")
    def _log_death(self, error: Die, priority: int) -> None:
        self.log._write(TALEND_PRIORITIES.get(as_int(priority), "error"), str(error), _coded(error.code))
        failures.mark_logged(error, time_ns() // 1000)

    @boundary("a summary")
    def _summarize(self, result: object, objects: dict[str, object]) -> str | None:
        summary = Summary(self.emitter, self.path)
        summary.add(result)
        summary.add(objects)
        return summary.outline()

    @boundary("a result")
    def _report(self, result: object, objects: dict[str, object]) -> str | None:
        """Record what `success` or `failure` was given, and return the message of the ending."""
        if not isinstance(result, str | BaseException):
            outline = self._summarize(result, objects)
            return outline if isinstance(result, Mapping) else None
        self._summarize(None, objects)
        if isinstance(result, str):
            return as_text(result)
        self._log_error(result)
        return failures.headline(result)

    @boundary("an ending")
    def _conclude(
        self, status: Outcome, result: object, objects: dict[str, object], code: int | None
    ) -> None:
        message = self._report(result, objects)
        if self.is_open and self.log not in in_use:  # another process will end it
            self.log.log("error" if status == "failure" else "info", message or status, **_coded(code))
        elif self._in_block:
            self._ending = Ending(status, message, code)
        else:
            self.end(status, message, code)


class BaseRun(Step):
    """A run's outermost step. By itself, it stands in for another process's run, or for no run at all."""

    id = ""
    settings = Settings({})
    capturing: Spool | None = None  # takes the events of this run and those beneath it, in a test

    def __init__(self, job: object) -> None:
        super().__init__(job)
        self.run = self
        self._open_steps: dict[Step, None] = {}
        self._joined: dict[Address, Step] = {}

    @property
    def job(self) -> str:
        return self.name

    @property
    def parent_id(self) -> str | None:
        return self.emitter.header.parent_id

    @property
    def root_id(self) -> str:
        return self.emitter.header.root_id or self.id


def current() -> Step:
    """The innermost open step or run. Outside any, one that records nothing."""
    step: Step | None = context.entered.get() or context.handed_step()
    while step is not None and not step.is_open:
        step = step.outer
    return step or _inherited(context.inherited_token(), os.getpid())


def join(address: Address | None) -> Step:
    """A step of another process, which this one can add to but not end."""
    if address is None:
        return NOWHERE
    run = _joined_run(address.run_id, address.root_id, address.project, address.context, address.level)
    if not address.step:
        return run
    if step := run._joined.get(address):
        return step
    # A step is forgotten only with its emitter, which must not count the same part from 0 again.
    if len(run._joined) >= _MOST_JOINED:
        _joined_run.cache_clear()
    step = Step(address.step)
    step._attach(run)
    step.part, step.is_open = address.part, True
    return run._joined.setdefault(address, step)


def stand_in(header: RunHeader, spool: Spool | None = None, rank: int = DEFAULT_RANK) -> BaseRun:
    """A run that is open for good. With no spool it records nothing, and library code can log regardless."""
    run = BaseRun("runmeter")
    run.id, run.is_open = header.id, True
    run.emitter = Emitter(header, spool, guest=True)
    run.log = Channel(run.name, None, run.emitter, "", rank, None)
    return run


@lru_cache(maxsize=1)
def _inherited(token: str | None, _pid: int) -> Step:
    if token:
        with never_raise(f"read {PARENT_VARIABLE}"):
            return join(msgspec.json.decode(token, type=Address))
    return NOWHERE


@lru_cache(maxsize=64)
def _joined_run(run_id: str, root_id: str, project: str | None, context: str | None, rank: int) -> BaseRun:
    settings, spool = Settings({}), None
    with never_raise("join the parent run"):
        lifetime.install_hooks()
        settings = Settings.load()
        spool = None if settings.disabled else spools.spool_for(settings)
    run = stand_in(RunHeader(run_id, root_id=root_id, project=project, context=context), spool, rank)
    run.settings = settings
    with never_raise("pass the run on"):
        if spool and settings.propagate:
            propagator.follow(NOWHERE)  # for good, as this process cannot tell when the run ends
    return run


def _coded(code: int | None) -> dict[str, Any]:
    return {} if code is None else {"code": code}


propagator = Propagator(current)
NOWHERE = stand_in(RunHeader(""))
Step.run, Step.log, Step.emitter = NOWHERE, NOWHERE.log, NOWHERE.emitter
