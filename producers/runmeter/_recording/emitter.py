"""Numbers one run's events in one process and spools them, or keeps the reason why it could not."""

import functools
import itertools
import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from time import time_ns
from typing import Any, ParamSpec, TypeVar

import msgspec

from runmeter._delivery.spool import LinePosition, Spool
from runmeter._process import job_secrets
from runmeter._recording.values import MAX_LINE_BYTES, as_text, cut, to_json, valid_text
from runmeter_common.diagnostics import let_through
from runmeter_schemas.events import Event, Message, RunHeader
from runmeter_schemas.limits import MAX_TEXT_BYTES

P = ParamSpec("P")
T = TypeVar("T")

_encode = msgspec.json.Encoder().encode
_encode_into = msgspec.json.Encoder().encode_into  # unlike `encode`, it survives running out of memory
_tags = itertools.count()
_emitters: "weakref.WeakSet[Emitter]" = weakref.WeakSet()
_ROOM_TO_GROW = b" " * 20 + b"\n"  # for any 64-bit count
_USUAL_LINE_BYTES = 256
_ALWAYS_FITS = MAX_LINE_BYTES // 4  # characters
_OUTLINE = ("run_start", "run_end", "step_end")  # worth having even without their text

# Calls that failed for want of stack, where nothing can be called to say so: see `set_overflows_aside`.
overflows: "dict[tuple[Emitter, str], None]" = {}


def now() -> int:
    return time_ns() // 1000


def boundary(what: str) -> Callable[[Callable[P, T]], Callable[P, T | None]]:
    """For a method of anything with an `emitter`: if it raises, set `what` aside and return None."""

    def decorate(method: Callable[..., T]) -> Callable[..., T | None]:
        @functools.wraps(method)
        def bounded(self: Any, /, *args: Any, **kwargs: Any) -> T | None:
            try:
                return method(self, *args, **kwargs)
            except RecursionError:
                overflows[self.emitter, what] = None
            except Exception as error:
                self.emitter.set_aside(what, error)
            return None

        return bounded

    return decorate


def set_overflows_aside() -> None:
    while overflows:
        (emitter, what), _ = overflows.popitem()
        emitter.set_aside(what, RecursionError("maximum recursion depth exceeded"))


class Emitter:
    """Writes one run's events to a spool, if it has one. A guest adds to a run of another process."""

    def __init__(self, header: RunHeader, spool: Spool | None, guest: bool = False) -> None:
        self.header = header
        self.spool = spool
        self.warned: set[object] = set()  # of what, so that a step which is repeated warns once
        self._begin(guest)
        _emitters.add(self)

    def _begin(self, guest: bool) -> None:
        self.number = int.from_bytes(os.urandom(8), "big") >> 1 or 1
        self.parts = itertools.count(self.number >> 15)  # which no other emitter of the run will also draw
        self.guest = guest
        self.closing = guest  # any event may be the last, so each says how many were sent
        self.dropped = 0
        self._sequence = itertools.count()
        self._tag = b"%x " % next(_tags)
        self._blank_line = bytearray(self._tag.ljust(_USUAL_LINE_BYTES))
        self._declaration = b"#%b%b\n" % (self._tag, _encode(Message(self.header, [], self.number)))

    def emit(self, event: Event, ending: bytes = b"\n") -> int:
        """Number the event, make its text safe and spool it. Returns the line's length, or 0 if not kept.

        An event that cannot be written counts as dropped, and is set aside.
        """
        if (spool := self.spool) is None:
            return 0
        event.seq = next(self._sequence)
        if self.closing:
            event.sent = event.seq + 1
        if self.dropped:
            event.dropped = self.dropped
        try:
            message, data = event.message or "", event.data or ""
            if (size := len(message) + len(data)) and (
                size > _ALWAYS_FITS or job_secrets.occur_in(message, data)
            ):
                _make_safe(event)
            line: Any = self._blank_line.copy()
            try:
                _encode_into(event, line, len(self._tag))
            except UnicodeError:
                _encode_into(_make_safe(event), line, len(self._tag))
            line += ending
            if spool.append(self._declaration, line, event):
                return len(line)
        except Exception as error:
            self.dropped += 1
            self.set_aside(f"a {event.kind} event", error, event)
            if event.kind in _OUTLINE and (event.message or event.data):
                return self.emit(msgspec.structs.replace(event, message=None, data=None))
            return 0
        with spool.lock:
            self.dropped += 1
        return 0

    def set_aside(self, what: str, error: Exception, event: Event | None = None) -> None:
        """Keep a dead letter that says why `what` was not recorded, with the event if that is small."""
        let_through(error)
        if isinstance(error, RecursionError) and error.__traceback__:
            overflows[self, what] = None
        elif self.spool:
            reason, payload = f"could not record {what}: {type(error).__name__}", b""
            with suppress(Exception):
                reason += f": {cut(as_text(error), 1000)}".removesuffix(": ")
            with suppress(Exception):
                if event and len(event.message or "") + len(event.data or "") <= _ALWAYS_FITS:
                    message = _encode(Message(self.header, [event], self.number)).decode()
                    payload = job_secrets.hidden_in_json(message).encode()
            self.spool.set_aside(f"run {self.header.id}", reason, payload)

    def emit_revisable(self, event: Event) -> tuple[LinePosition, int] | None:
        """Emit a meter's event so that `revise` can change its count. The caller holds the spool's lock."""
        if not self.spool:
            return None
        segment, start = self.spool.end()
        length = self.emit(event, _ROOM_TO_GROW)
        # Otherwise something else was written too, and the line's place is not known.
        alone = length and self.spool.end() == (segment, start + length)
        return ((segment, start), length) if alone else None

    def revise(self, event: Event, place: LinePosition, length: int) -> bool:
        """Rewrite an event that nobody can have read yet."""
        line = (self._tag + _encode(event)).ljust(length - 1) + b"\n"
        return self.spool is not None and len(line) == length and self.spool.overwrite(place, line)


def after_fork() -> None:
    overflows.clear()
    for emitter in _emitters:
        emitter._begin(guest=True)


def _make_safe(event: Event) -> Event:
    """Make the event's text valid Unicode within the limits, without the job's secrets."""
    event.step = valid_text(event.step)
    event.message = event.message and cut(event.message, MAX_LINE_BYTES)
    if event.data and event.count is None:  # a piece of a record is not JSON, and is safe already
        event.data = data = job_secrets.hidden_in_json(event.data)
        if event.kind != "summary" and (len(data) > MAX_TEXT_BYTES or len(data.encode()) > MAX_TEXT_BYTES):
            event.data = to_json({"cut": cut(data, MAX_LINE_BYTES - 16)})
    return event
