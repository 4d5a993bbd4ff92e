"""What reading one file, table or payload has produced so far."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from runmeter_common.settings import SettingError
from runmeter_schemas.codec import encode, encode_within_limit
from runmeter_schemas.events import DeadLetter, Event, Message, RunHeader
from runmeter_schemas.limits import MAX_MESSAGE_BYTES
from runmeter_sources.parsing.cells import BadRow, Unreadable, safe_name
from runmeter_sources.parsing.decoding import OTHER_ENCODING, UNDECODED
from runmeter_sources.parsing.occurrences import Occurrences
from runmeter_sources.parsing.timestamps import TimestampParser
from runmeter_sources.parsing.zones import Zone

_HALF_A_PAIR = re.compile("[\ud800-\udc7f\udd00-\udfff]")

# The rows of the file that was rotated away before an input. It is given the time of the input's first row,
# as written, and whether that is the tool's own log, and not an export.
PreviousFile = Callable[[str, bool], Occurrences | None]


class Translation:
    """Collects the events and dead letters of one input, and counts its rows."""

    def __init__(
        self,
        origin: str,
        zone_of: Callable[[str], Zone],
        redact: Callable[[str], str],
        *,
        day_first: bool | None = None,
        delivery: str = "",
        max_refused: int | None = None,
        is_import: bool = False,
    ) -> None:
        """`zone_of` takes a source's name, and `redact` a dead letter's text.

        With a `delivery`, rows are different from the identical rows of any other input.
        """
        self.origin = origin
        self.is_import = is_import
        self.source = "import"  # until a row has been recognised
        self.accepted = 0
        self.refused = 0
        self.batch = 0
        self.timestamp_parsers: dict[str, TimestampParser] = {}
        self.occurrences = Occurrences(delivery)
        self.previous: PreviousFile | None = None
        self._zone_of = zone_of
        self._redact = redact
        self._max_refused = max_refused
        self._day_first = day_first
        self._events: dict[RunHeader, list[Event]] = {}
        self._dead_letters: list[DeadLetter] = []

    def timestamps(self, source: str) -> TimestampParser:
        if source not in self.timestamp_parsers:
            self.timestamp_parsers[source] = TimestampParser(self._zone_of(source), self._day_first)
        return self.timestamp_parsers[source]

    def add(self, run: RunHeader, events: list[Event]) -> None:
        """Take a row's events, or raise if any of them could not be sent.

        Steps are masked here, since identities are made from their names.
        """
        for step in {event.step for event in events}:
            if step and (masked := safe_name(step)) != step:
                events = [replace(event, step=masked) if event.step == step else event for event in events]
        if run.parent_step:
            run = replace(run, parent_step=safe_name(run.parent_step))
        check_sendable(run, events)
        self.events(run).extend(events)

    def events(self, run: RunHeader) -> list[Event]:
        """The list to add a run's events to unchecked, good until `batch` changes."""
        return self._events.setdefault(run, [])

    def continue_after_rotation(self, moment: str, ts: int, is_own_log: bool) -> None:
        """Go on counting identical rows, if the first row has the time of the previous file's last one.

        A copy or an overlapping export of that file begins earlier than it ends, so it is counted afresh.
        """
        previous, self.previous = self.previous, None
        if previous and (counted := previous(moment, is_own_log)) and counted.last_ts == ts:
            self.occurrences = counted

    def row(self, place: str, payload: Any) -> "_RowGuard":
        """A context that counts a row as accepted, or refuses it for whatever is raised inside."""
        return _RowGuard(self, place, payload)

    def refuse_for(self, error: Exception, place: str, payload: Any) -> None:
        """Refuse the row that raised this. A fault of the input, a setting or the install is raised again."""
        if isinstance(error, Unreadable | SettingError | ModuleNotFoundError):
            raise error
        self.refuse(place, cause_of(error), payload)

    def refuse(self, place: str, reason: str, payload: Any) -> None:
        self.refused += 1
        written = _as_written(payload)[:MAX_MESSAGE_BYTES]
        reason = OTHER_ENCODING if UNDECODED.search(written) else reason.encode(errors="replace").decode()
        kept = self._redact(_HALF_A_PAIR.sub("?", written))
        origin = f"{self.origin}, {place}" if place else self.origin
        self._dead_letters.append(
            DeadLetter(origin, reason, kept.encode(errors="surrogateescape"), self.source)
        )
        if self.refused == self._max_refused:
            raise Unreadable(f"reading stopped at {place}, after {self.refused:,} bad rows")

    def take(self) -> tuple[list[Message], list[DeadLetter]]:
        """Hand over everything since the last call."""
        taken = (
            [Message(run, events[:]) for run, events in self._events.items() if events],
            self._dead_letters,
        )
        for events in self._events.values():
            events.clear()  # translators still hold these lists
        self._events, self._dead_letters = {}, []
        self.batch += 1
        return taken


class _RowGuard:
    __slots__ = ("out", "payload", "place")

    def __init__(self, out: Translation, place: str, payload: Any) -> None:
        self.out, self.place, self.payload = out, place, payload

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is None:
            self.out.accepted += 1
        elif isinstance(error, Exception):
            self.out.refuse_for(error, self.place, self.payload)
        return isinstance(error, Exception)


def check_sendable(run: RunHeader, events: list[Event]) -> None:
    """Raise now, while the row is known, for what would fail to be encoded or would fit no message."""
    message = Message(run, events)
    is_large = len(encode(message)) > MAX_MESSAGE_BYTES
    if is_large and max(map(len, encode_within_limit(message))) > MAX_MESSAGE_BYTES:
        raise BadRow(f"the row makes an event of over {MAX_MESSAGE_BYTES:,} bytes")


def cause_of(error: Exception) -> str:
    if isinstance(error, BadRow):
        return str(error)
    if isinstance(error, RecursionError):
        return "the row is nested too deeply"
    if isinstance(error, UnicodeEncodeError):
        return OTHER_ENCODING
    return f"runmeter failed to read this: {type(error).__name__}: {error}"[:1000]


def _as_written(payload: Any) -> str:
    if isinstance(payload, bytes):
        return payload.decode(errors="surrogateescape")
    try:
        if isinstance(payload, Mapping):
            payload = dict(payload)
        if isinstance(payload, dict | list):
            return json.dumps(payload, ensure_ascii=False, separators=(",", ":"), default=str)
        return str(payload)
    except (ValueError, RecursionError):
        return ""
