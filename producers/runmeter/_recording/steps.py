"""Steps, and all that a run shares with them."""

import itertools
import os
from collections.abc import Callable, Mapping
from time import perf_counter_ns, time_ns
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from runmeter._recording import context, failures
from runmeter._recording.channels import Channel, in_use
from runmeter._recording.decorating import run_within
from runmeter._recording.emitter import Emitter, boundary
from runmeter._recording.failures import Die, Verdict
from runmeter._recording.levels import TALEND_PRIORITIES
from runmeter._recording.meters import Bands, Meter
from runmeter._recording.summaries import Summary
from runmeter._recording.values import as_int, as_name, as_text
from runmeter_schemas.events import Event, Outcome

if TYPE_CHECKING:
    from runmeter._recording.runs import Run

F = TypeVar("F", bound=Callable[..., Any])

_SUCCESS = Verdict("success")


def _new_parts() -> "itertools.count[int]":
    """Numbers for executions, which no other process of the run will also draw."""
    return itertools.count(int.from_bytes(os.urandom(6)))


_parts = _new_parts()


class Step:
    """A timed part of a run. Use it in `with` or `async with`, or as a decorator."""

    # Until it begins, these three are those of `runs.NOWHERE`.
    run: "Run"
    log: Channel
    emitter: Emitter
    path = ""  # the names from the outermost step inward, joined by "/"
    part = 0
    is_open = False
    status: Outcome | None = None
    outer: "Step | None" = None  # where the calling code was before this began
    _verdict = _SUCCESS
    _in_block = False

    def __init__(self, name: object, parent: "Step | None" = None) -> None:
        self.name = as_name(name)
        self.parent = parent
        self._meters: dict[str, Meter] = {}

    def step(self, name: str) -> "Step":
        return Step(name, self)

    def meter(
        self, label: str, reference: "str | float | Meter | None" = None, bands: Bands | None = None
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
        self._open()
        return self

    @boundary("an ending")
    def end(
        self, status: Outcome, message: str | None = None, code: int | None = None, label: str | None = None
    ) -> None:
        """End now. Only the first call counts, and only in the process that began it."""
        if in_use.pop(self.log, None) is None:
            return
        duration_us = (perf_counter_ns() - self._clock) // 1000
        self.is_open, self.status = False, status
        self.run._open_steps.pop(self, None)
        if context.entered.get() is self:
            context.entered.set(self.outer)
        if self._meters:
            self.publish_meters(final=True)
        ts = time_ns() // 1000
        event = Event(0, ts, "step_end", self.path, None, message, self.part, status, duration_us, label)
        event.code = code
        self._finish(event)

    @boundary("an ending")
    def end_with(self, error: BaseException) -> None:
        """End as this exception implies, logging it unless an inner step has."""
        if self.log in in_use:
            self.end(*self._judge(error) or Verdict("failure", type(error).__name__))

    def publish_meters(self, final: bool = False) -> None:
        for meter in list(self._meters.values()):
            meter.publish(final)

    def address(self) -> context.Address | None:
        """None where nothing is recorded."""
        if not self.emitter.spool:
            return self.parent.address() if self.parent else None
        header = self.emitter.header
        root_id = header.root_id or header.id
        return context.Address(
            header.id, root_id, self.path, self.log._rank, header.project, header.context, self.part
        )

    def outside_address(self) -> context.Address | None:
        """For other processes, which must not report to a run that a test keeps to itself."""
        return None if self.run.capturing else self.address()

    def __enter__(self) -> Self:
        self._in_block = True
        return self if self.is_open else self.start()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._in_block = False
        if error is None:
            self.end(*self._verdict)
        else:
            self.end_with(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exception: Any) -> None:
        self.__exit__(*exception)

    def __call__(self, function: F) -> F:
        return run_within(self._another, function)

    def __reduce__(self) -> tuple[Any, ...]:
        from runmeter._recording.runs import join

        return join, (self.outside_address(),)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.path or self.name!r}>"

    def _another(self) -> "Step":
        return Step(self.name, self.parent)

    @boundary("a start")
    def _open(self) -> None:
        self.outer = outer = context.current()
        self._begin(self.parent or outer)
        self.status, self._verdict, self._meters = None, _SUCCESS, {}
        self._clock = perf_counter_ns()
        self.is_open = True
        in_use[self.log] = self
        self.run._open_steps[self] = None
        context.entered.set(self)

    def _attach(self, parent: "Step") -> None:
        path = f"{parent.path}/{self.name}" if parent.path else self.name
        self.path = path = path if len(path) < 500 else as_name(path)
        self.parent, self.run, self.part = parent, parent.run, next(_parts)
        self.emitter = emitter = parent.emitter
        self.log = Channel(self.name, parent.log, emitter, path, parent.log._rank, None)

    def _begin(self, parent: "Step") -> None:
        self._attach(parent)
        self._began = time_ns() // 1000
        self.emitter.emit(Event(0, self._began, "step_start", self.path, None, None, self.part))

    def _finish(self, event: Event) -> None:
        self.emitter.emit(event)

    @boundary("an exception")
    def _judge(self, error: BaseException) -> Verdict:
        verdict = failures.verdict_on(error)
        if isinstance(error, SystemExit):
            if verdict.status == "success" or self._verdict.status == "failure":
                verdict = self._verdict._replace(code=self._verdict.code or verdict.code)
        elif verdict.status == "failure" and not failures.logged_since(error, self._began):
            self._log_error(error)
        return verdict

    @boundary("an exception")
    def _log_error(self, error: BaseException) -> None:
        self.log._write("error", failures.headline(error), {"exc_info": error})

    @boundary("a log line")
    def _log_death(self, error: Die, priority: int) -> None:
        self.log._write(TALEND_PRIORITIES.get(as_int(priority), "error"), str(error), _coded(error.code))
        failures.mark_logged(error, time_ns() // 1000)

    @boundary("a summary")
    def _summarize(self, result: object, objects: dict[str, object]) -> str | None:
        summary = Summary(self.emitter, self.path, _parts)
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
            self._verdict = Verdict(status, message, code)
        else:
            self.end(status, message, code)


def after_fork() -> None:
    """The parent's open steps are its own to end. The fork only adds to them."""
    global _parts
    _parts = _new_parts()
    for step in in_use.values():
        step.publish_meters(final=True)
        step.run._open_steps.clear()
    in_use.clear()


def _coded(code: int | None) -> dict[str, Any]:
    return {} if code is None else {"code": code}
