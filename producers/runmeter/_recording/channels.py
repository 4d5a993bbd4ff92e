"""Log channels, and the recent lines and channels that this process remembers."""

import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterator
from datetime import datetime
from time import time_ns
from typing import Any, NamedTuple

import msgspec

from runmeter._recording import failures
from runmeter._recording.emitter import Emitter, boundary, overflows
from runmeter._recording.levels import RANKS, level_at, rank_of
from runmeter._recording.values import MAX_LINE_BYTES, as_int, as_name, cut, interpolate, to_json
from runmeter_common.clock import UTC
from runmeter_common.diagnostics import let_through
from runmeter_schemas.events import Event, Level
from runmeter_schemas.limits import MAX_TEXT_BYTES

BUFFER_LINES = 5000
BUFFER_LINE_LENGTH = 4000
BUFFER_DATA_LENGTH = 16_000
REMEMBERED_CHANNELS = 5000

_lines: "deque[tuple[int, Channel, Event]]" = deque(maxlen=BUFFER_LINES)
_line_numbers = itertools.count(1)
_channel_numbers = itertools.count(1)
recent: "deque[Channel]" = deque(maxlen=REMEMBERED_CHANNELS)
in_use: "dict[Channel, Any]" = {}  # those of open runs and steps, outermost first, with their owners
listeners: "list[Callable[[Channel, Event], None]]" = []


class LogLine(NamedTuple):
    number: int
    time: datetime
    level: Level
    channel: "Channel"
    message: str
    code: int | None
    data: Any

    def __str__(self) -> str:
        return f"{self.time:%Y-%m-%d %H:%M:%S} {self.level.upper():8} {self.channel.name} - {self.message}"


def _method(level: Level) -> Callable[..., None]:
    rank = RANKS[level]

    def log(self: "Channel", message: object, /, *args: Any, **fields: Any) -> None:
        if rank < self._rank:
            return
        # The published cost of a log call needs `boundary` and the plain case of `_write` inline.
        try:
            try:
                text = message % args if args else message  # type: ignore[operator]
            except Exception as error:
                let_through(error)
                text = None
            if fields or listeners or type(text) is not str or len(text) > BUFFER_LINE_LENGTH:
                self._write(level, text if type(text) is str else interpolate(message, args), fields)
                return
            event = Event(0, time_ns() // 1000, "log", self.step, level, text, 0, None, None, self._label)
            self.emitter.emit(event)
            _lines.append((next(_line_numbers), self, event))
        except RecursionError:
            overflows[self.emitter, "a log line"] = None
        except Exception as error:
            self.emitter.set_aside("a log line", error)

    log.__doc__ = f"Log `message % args` at {level} level. Keywords are `code`, `exc_info` and any data."
    return log


class Channel:
    """The log of a run, a step, or a named part of one."""

    __slots__ = ("_label", "_named", "_number", "_rank", "emitter", "name", "parent", "step")

    def __init__(
        self, name: str, parent: "Channel | None", emitter: Emitter, step: str, rank: int, label: str | None
    ) -> None:
        self.name = name
        self.parent = parent
        self.step = step
        self.emitter = emitter
        self._rank = rank
        self._label = label
        self._number = next(_channel_numbers) if step or label else 0
        self._named: dict[str, Channel] | None = None
        recent.append(self)

    trace = rowlevel = _method("trace")
    debug = _method("debug")
    detailed = _method("detailed")
    info = basic = _method("info")
    minimal = _method("minimal")
    warning = _method("warning")
    error = _method("error")
    critical = _method("critical")

    def exception(self, message: object, /, *args: Any, **fields: Any) -> None:
        """An error line with the exception that is being handled."""
        self.error(message, *args, **{"exc_info": True, **fields})

    @boundary("a log line")
    def log(self, level: str | int, message: object, /, *args: Any, **fields: Any) -> None:
        if (rank := rank_of(level)) >= self._rank:
            self._write(level_at(rank), interpolate(message, args), fields)

    @property
    def id(self) -> str:
        """A run's channel has the run's id."""
        return f"{self.run_id}:{self._number}" if self._number else self.run_id

    @property
    def run_id(self) -> str:
        return self.emitter.header.id

    @property
    def level(self) -> Level:
        """The least severe level that is recorded. Steps and channels opened from now on inherit it."""
        return level_at(self._rank)

    @level.setter
    def level(self, level: str | int) -> None:
        self._rank = rank_of(level)

    def enabled(self, level: str | int) -> bool:
        return rank_of(level) >= self._rank

    def channel(self, name: str) -> "Channel":
        """The child channel of this name, opened on first use."""
        name = as_name(name)
        if self._named is None or len(self._named) > REMEMBERED_CHANNELS:
            self._named = {}
        if not (child := self._named.get(name)):
            child = self._named[name] = Channel(name, self, self.emitter, self.step, self._rank, name)
        return child

    def descendants(self) -> "list[Channel]":
        return [channel for channel in _known() if channel is not self and channel._within(self)]

    def lines(self, *, children: bool = True, since: int = 0) -> list[LogLine]:
        """The buffered lines numbered `since` or later."""
        return [
            _line(number, channel, event)
            for number, channel, event in _lines.copy()
            if number >= since and (channel._within(self) if children else channel is self)
        ]

    def text(self, *, children: bool = True, since: int = 0) -> str:
        return "".join(f"{line}\n" for line in self.lines(children=children, since=since))

    def __repr__(self) -> str:
        return f"<Channel {self.name!r} {self.id}>"

    def _within(self, ancestor: "Channel") -> bool:
        channel: Channel | None = self
        while channel is not None and channel is not ancestor:
            channel = channel.parent
        return channel is not None

    def _write(self, level: Level, text: str, fields: dict[str, Any]) -> None:
        event = Event(0, time_ns() // 1000, "log", self.step, level, text, 0, None, None, self._label)
        if "code" in fields and (code := as_int(fields["code"])) is not None:
            event.code = code
            del fields["code"]
        if "exc_info" in fields and (error := _exception_in(fields.pop("exc_info"))) is not None:
            fields.update(failures.describe(error))
            failures.mark_logged(error, event.ts)
        if fields:
            for name, value in fields.items():
                if type(value) is str and len(value) > MAX_TEXT_BYTES:  # before it is copied
                    fields[name] = cut(value, MAX_LINE_BYTES)
            event.data = to_json(fields)
        if listeners:  # first, so that they see the same whether or not the line is recorded
            for listener in listeners:
                listener(self, event)
        self.emitter.emit(event)
        if len(text) > BUFFER_LINE_LENGTH:
            event.message = cut(event.message or "", BUFFER_LINE_LENGTH)
        if event.data and len(event.data) > BUFFER_DATA_LENGTH:
            event.data = None
        _lines.append((next(_line_numbers), self, event))


def find_channel(id: str) -> Channel | None:
    """The open or recent channel with this id."""
    return next((channel for channel in _known() if channel.id == id), None)


def last_line_number() -> int:
    return _lines[-1][0] if _lines else 0


def _known() -> Iterator[Channel]:
    return iter({**in_use, **dict.fromkeys(recent.copy())})


def _exception_in(exc_info: object) -> BaseException | None:
    """The exception that `exc_info` names, as `logging` reads it."""
    found = sys.exc_info()[1] if exc_info is True else exc_info
    if isinstance(found, tuple) and len(found) == 3:
        found = found[1]
    return found if isinstance(found, BaseException) else None


def _line(number: int, channel: Channel, event: Event) -> LogLine:
    time = datetime.fromtimestamp(event.ts / 1e6, UTC)
    data = msgspec.json.decode(event.data) if event.data else None
    return LogLine(number, time, event.level or "info", channel, event.message or "", event.code, data)
