"""Numbers one run's events in one process, and spools them."""

import itertools
import os
import weakref
from time import time_ns

import msgspec

from runmeter.spool import Place, Spool
from runmeter.values import MAX_LINE_BYTES, cut, mask_json, to_json
from runmeter_schemas.events import Event, Message, RunHeader
from runmeter_schemas.limits import MAX_NAME_BYTES, MAX_TEXT_BYTES

_encode = msgspec.json.Encoder().encode
_tags = itertools.count()
_emitters: "weakref.WeakSet[Emitter]" = weakref.WeakSet()
_ROOM_TO_GROW = b" " * 20  # for any 64-bit count


def now() -> int:
    return time_ns() // 1000


class Emitter:
    """With no spool, it discards. A guest adds to a run that another process started and will end."""

    def __init__(self, header: RunHeader, spool: Spool | None, guest: bool = False) -> None:
        self.header = header
        self.spool = spool
        self._begin(guest)
        _emitters.add(self)

    def _begin(self, guest: bool) -> None:
        self.number = int.from_bytes(os.urandom(8)) >> 1 or 1
        self.guest = guest
        self.closing = guest  # any event may be the last, so each says how many were sent
        self.dropped = 0
        self._sequence = itertools.count()
        self._tag = b"%x " % next(_tags)
        self._declaration = b"#%b%b\n" % (self._tag, _encode(Message(self.header, [], self.number)))

    def emit(self, event: Event, spare: bytes = b"") -> bytes | None:
        """Sets `seq`. Returns the line if it was kept."""
        if (spool := self.spool) is None:
            return None
        event.seq = next(self._sequence)
        if self.closing:
            event.sent = event.seq + 1
        if self.dropped:
            event.dropped = self.dropped
        try:
            encoded = _encode(event)
            if len(encoded) > MAX_LINE_BYTES:
                encoded = _encode(_fitted(event))
        except UnicodeError:
            encoded = _encode(_fitted(event))
        line = b"".join((self._tag, encoded, spare, b"\n"))
        if spool.append(self._declaration, line, event):
            return line
        with spool.lock:
            self.dropped += 1
        return None

    def emit_revisable(self, event: Event) -> tuple[Place, int] | None:
        """Emit a meter's event so that `revise` can change its count. The caller holds the spool's lock."""
        if not self.spool:
            return None
        segment, start = self.spool.end()
        line = self.emit(event, _ROOM_TO_GROW)
        # Otherwise something else was written too, and the line's place is not known.
        alone = line and self.spool.end() == (segment, start + len(line))
        return ((segment, start), len(line)) if line and alone else None

    def revise(self, event: Event, place: Place, length: int) -> bool:
        """Rewrite an event that nobody can have read yet."""
        line = (self._tag + _encode(event)).ljust(length - 1) + b"\n"
        return self.spool is not None and len(line) == length and self.spool.overwrite(place, line)


def after_fork() -> None:
    for emitter in _emitters:
        emitter._begin(guest=True)


def _fitted(event: Event) -> Event:
    """The event with its text made valid Unicode and cut to the limits."""
    event.step = cut(event.step, MAX_NAME_BYTES)
    event.label = event.label and cut(event.label, MAX_NAME_BYTES)
    event.reference = event.reference and cut(event.reference, MAX_NAME_BYTES)
    event.message = event.message and cut(event.message, MAX_LINE_BYTES)
    if event.data and event.kind != "summary" and len(event.data.encode()) > MAX_TEXT_BYTES:
        event.data = to_json({"cut": cut(mask_json(event.data), MAX_LINE_BYTES - 16)})
    return event
