"""Counters of rows, files or anything else."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, overload

from runmeter.emitter import now
from runmeter.notices import contained, say
from runmeter.spool import HAS_GIL
from runmeter.values import MAX_INT, as_int, as_name, to_json
from runmeter_schemas.events import Event

if TYPE_CHECKING:
    from runmeter.steps import Step

T = TypeVar("T")
Bands = Mapping[str, tuple[float | None, float | None]]


class Meter:
    """One execution of a step's count of one thing.

    While the step is open, counts gather in memory and are published periodically. Once it has ended,
    and in worker processes, which may be ended without warning, each one goes straight to the spool.
    """

    __slots__ = ("_count", "_draft", "_facts", "_gathering", "_owner", "_published", "_step", "label")

    def __init__(self, step: "Step", label: str) -> None:
        self.label = label
        self._step = step
        self._owner = step.emitter.number
        self._count = 0
        self._published: int | None = None
        self._draft: tuple[Any, ...] | None = None  # the last event, while it can still be rewritten
        self._facts: dict[str, Any] = {}
        # The interpreter switches threads only at calls and loops, so `+=` on a slot is exact.
        self._gathering = HAS_GIL and step.is_open and not step.emitter.guest

    def add(self, amount: int = 1) -> None:
        if self._gathering and type(amount) is int:
            self._count += amount
        else:
            self._change(amount, relative=True)

    def set(self, total: int) -> None:
        """Replace the count, as when a tool reports running totals."""
        self._change(total, relative=False)

    @property
    def count(self) -> int:
        """This process's count for this execution of the step."""
        return self._count if self._owner == self._step.emitter.number else 0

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

    def describe(self, reference: "str | int | Meter | None", bands: Bands | None) -> None:
        """Make the meter relative to another meter or to a number, and name its bands."""
        if isinstance(reference, str | Meter):
            self._facts["reference"] = as_name(reference if isinstance(reference, str) else reference.label)
        elif reference is not None:
            self._facts["reference_count"] = as_int(reference)
        if bands is not None:
            with contained(f"read the bands of meter {self.label!r}, which look like {{'low': (None, 90)}}"):
                self._facts["bands"] = to_json(
                    {name: [_bound(low), _bound(high)] for name, (low, high) in bands.items()}
                )
        self._published = self._draft = None

    def publish(self, final: bool = False) -> None:
        emitter = self._step.emitter
        if final:
            self._gathering = False
        if emitter.spool and self._owner == emitter.number:
            with emitter.spool.lock:  # a later total must get a later number
                count = self._count
                if count != self._published and emitter.emit(self._event(count)):
                    self._published, self._draft = count, None

    def __reduce__(self) -> tuple[Any, ...]:
        return _rejoin, (self._step, self.label, self._facts)

    def _change(self, amount: object, relative: bool) -> None:
        number = amount if type(amount) is int else as_int(amount)
        emitter = self._step.emitter
        if number is None:
            say(f"meter {self.label!r} ignored a {type(amount).__name__} that is not a number")
        elif self._gathering or not emitter.spool:
            self._count = self._count + number if relative else number
        else:
            with emitter.spool.lock:
                if self._owner != emitter.number:  # a fork: what was counted so far is the parent's
                    self._owner, self._count, self._draft = emitter.number, 0, None
                self._count = self._published = self._count + number if relative else number
                self._write_through()

    def _write_through(self) -> None:
        emitter = self._step.emitter
        if self._draft and abs(self._count) <= MAX_INT:
            self._draft[0].count = self._count
            if emitter.revise(*self._draft):
                return
        event = self._event(self._count)
        written = emitter.emit_revisable(event)
        self._draft = written and (event, *written)

    def _event(self, count: int) -> Event:
        step = self._step
        return Event(
            0, now(), "meter", step.path, part=step.part, label=self.label, count=as_int(count), **self._facts
        )


def _bound(value: Any) -> float | None:
    return value if value is None or type(value) is int else float(value)


def _rejoin(step: "Step", label: str, facts: dict[str, Any]) -> Meter:
    meter = step.meter(label)
    meter._facts.update(facts)
    return meter
