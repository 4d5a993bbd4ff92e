"""Counters of rows, files or anything else."""

import math
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeVar, overload

from runmeter._delivery.spool import HAS_GIL
from runmeter._process import job_secrets
from runmeter._recording.channels import Channel
from runmeter._recording.emitter import Emitter, boundary, now
from runmeter._recording.values import MAX_INT, MAX_LINE_BYTES, as_name, as_text, cut, to_json
from runmeter_common.diagnostics import let_through
from runmeter_schemas.events import Event

T = TypeVar("T")
Bands = Mapping[str, tuple[float | None, float | None]]

_WHOLE_NUMBERS = f"a meter holds whole numbers from 0 to {MAX_INT:,}"


class _Metered(Protocol):
    """The step that a meter belongs to."""

    path: str
    part: int
    is_open: bool
    log: Channel
    emitter: Emitter

    def meter(self, label: str) -> "Meter": ...


class Meter:
    """One execution of a step's count of one thing.

    While the step is open, counts gather in memory and are published periodically. Once it has ended,
    and in worker processes, which may be ended without warning, each one goes straight to the spool.
    """

    __slots__ = (
        *("_count", "_draft", "_facts", "_fraction", "_gathering", "_has_bands", "_has_reference"),
        *("_owner", "_published", "_step", "emitter", "label"),
    )

    def __init__(self, step: _Metered, label: str) -> None:
        self.label = label
        self.emitter = step.emitter
        self._step = step
        self._owner = step.emitter.number
        self._count = 0  # the total, rounded
        self._fraction = 0.0  # the rest of it
        self._published: int | None = None
        self._draft: tuple[Any, ...] | None = None  # the last event, while it can still be rewritten
        self._facts: dict[str, Any] = {}
        self._has_reference = self._has_bands = False
        # The interpreter switches threads only at calls and loops, so `+=` on a slot is exact.
        self._gathering = HAS_GIL and step.is_open and not step.emitter.guest

    def add(self, amount: float = 1) -> None:
        if self._gathering and type(amount) is int:
            self._count += amount
        else:
            self._change(amount, relative=True)

    def set(self, total: float) -> None:
        """Replace the count, as when a tool reports running totals."""
        self._change(total, relative=False)

    @property
    def count(self) -> int:
        """This process's count for this execution of the step, rounded to a whole number."""
        return self._count if self._owner == self.emitter.number else 0

    @overload
    def track(self, items: Iterable[T]) -> Iterator[T]: ...
    @overload
    def track(self, items: AsyncIterable[T]) -> AsyncIterator[T]: ...
    def track(self, items: Iterable[T] | AsyncIterable[T]) -> Iterator[T] | AsyncIterator[T]:
        """Yield the items, counting each as it is taken."""
        only_async = isinstance(items, AsyncIterable) and not isinstance(items, Iterable)
        return self._track_async(items) if only_async else self._track(items)

    def _track(self, items: Any) -> Iterator[Any]:
        for item in items:
            if self._gathering:
                self._count += 1
            else:
                self._change(1, relative=True)
            yield item

    async def _track_async(self, items: Any) -> AsyncIterator[Any]:
        async for item in items:
            self.add()
            yield item

    @boundary("a meter's reference")
    def refer_to(self, reference: "str | float | Meter") -> None:
        """Make the meter a share of another meter, or of a number."""
        self._has_reference = True
        if isinstance(reference, str | Meter):
            self._note(reference=as_name(reference if isinstance(reference, str) else reference.label))
        elif number := self._read(reference, "reference"):
            self._note(reference_count=_in_range(number[0]))
            self._check(*number, "reference")

    @boundary("a meter's bands")
    def set_bands(self, bands: Bands) -> None:
        self._has_bands = True
        try:
            text = to_json({name: [_bound(low), _bound(high)] for name, (low, high) in bands.items()})
        except (AttributeError, TypeError, ValueError):
            text = ""
        if 0 < len(text.encode()) <= MAX_LINE_BYTES:
            self._note(bands=job_secrets.hidden_in_json(text))
        else:
            expected = f"like {{'low': (None, 90)}}, in at most {MAX_LINE_BYTES:,} bytes"
            self._warn("bands", f"ignored its bands, which must look {expected}")

    @boundary("a meter")
    def publish(self, final: bool = False) -> None:
        emitter = self.emitter
        if final:
            self._gathering = False
        if emitter.spool and self._owner == emitter.number:
            with emitter.spool.lock:  # a later total must get a later number
                count = self._count
                if count != self._published and emitter.emit(self._event(count)):
                    self._published, self._draft = count, None
            if final:
                self._check(count, self._fraction, "total")

    def __reduce__(self) -> tuple[Any, ...]:
        return _rejoin, (self._step, self.label, self._facts)

    def _note(self, **facts: object) -> None:
        self._facts.update(facts)
        self._published = self._draft = None

    @boundary("a count")
    def _change(self, amount: object, relative: bool) -> None:
        if not (number := (amount, 0.0) if type(amount) is int else self._read(amount, "count")):
            return
        emitter = self.emitter
        if not emitter.spool:
            self._apply(*number, relative)
            return
        with emitter.spool.lock:
            if self._owner != emitter.number:  # a fork: what was counted so far is the parent's
                self._owner, self._count, self._fraction, self._draft = emitter.number, 0, 0.0, None
            self._apply(*number, relative)
            if not self._gathering:
                self._write_through()

    def _apply(self, whole: int, fraction: float, relative: bool) -> None:
        if not relative:
            self._count, self._fraction = whole, fraction
            return
        fraction += self._fraction
        carried = round(fraction)
        self._fraction = fraction - carried
        self._count += whole + carried

    def _write_through(self) -> None:
        count = self._published = self._count
        if self._fraction or not 0 <= count <= MAX_INT:  # any count may be the last
            self._check(count, self._fraction, "total")
            count = _in_range(count)
        if self._draft:
            self._draft[0].count = count
            if self.emitter.revise(*self._draft):
                return
        event = self._event(count)
        written = self.emitter.emit_revisable(event)
        self._draft = written and (event, *written)

    def _read(self, amount: Any, role: str) -> tuple[int, float] | None:
        """Any kind of number as the nearest integer and the rest. Anything else gets a warning."""
        try:
            if isinstance(amount, str):
                amount = int(amount) if amount.strip().isdecimal() else float(amount)
            if isinstance(amount, int) or math.isfinite(amount):
                whole = int(amount)
                rest = 0.0 if amount == whole else float(amount - whole)
                return whole + round(rest), rest - round(rest)
        except Exception as error:
            let_through(error)
        self._warn(role, f"ignored the {role} {cut(as_text(amount), 200)}, which is not a finite number")
        return None

    def _check(self, whole: int, fraction: float, role: str) -> None:
        """Warn if what is recorded is not the true number, give or take the error of floating point."""
        if whole != _in_range(whole):
            true = f"{whole:,}" if abs(whole) < 10**30 else f"{'-' * (whole < 0)}10^30 or more"
        elif abs(fraction) > min(1e-6 * whole + 1e-12, 1e-3):
            true = f"{whole + fraction:,.12g}"
        else:
            return
        told = f"reached a {role} of {true}, which is recorded as {_in_range(whole):,}"
        self._warn((role, whole == _in_range(whole)), f"{told}: {_WHOLE_NUMBERS}")

    def _warn(self, topic: object, text: str) -> None:
        """Log a warning once for each topic, whatever the level and however often the step repeats."""
        if self.emitter.spool and (key := (self._step.path, self.label, topic)) not in self.emitter.warned:
            self.emitter.warned.add(key)
            self._step.log._write("warning", f"meter {self.label!r} {text}", {})

    def _event(self, count: int) -> Event:
        event = Event(0, now(), "meter", label=self.label, count=_in_range(count), **self._facts)
        event.step, event.part = self._step.path, self._step.part
        return event


def _in_range(count: int) -> int:
    return max(0, min(count, MAX_INT))


def _bound(value: Any) -> float | None:
    return value if value is None or type(value) is int else float(value)


def _rejoin(step: _Metered, label: str, facts: dict[str, Any]) -> Meter:
    meter = step.meter(label)
    if not facts.items() <= meter._facts.items():
        meter._note(**facts)
    return meter
