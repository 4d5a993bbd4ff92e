"""What reading one file, table or payload has produced so far."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from xxhash import xxh3_64_intdigest

from runmeter_schemas.events import Event, Message, Refusal, RunHeader
from runmeter_schemas.identity import content_number
from runmeter_schemas.limits import MAX_MESSAGE_BYTES
from runmeter_sources.cells import BadRow, Unreadable, text
from runmeter_sources.clock import Clock
from runmeter_sources.zones import Zone, default_zone

TITLES = {
    "talend": "Talend",
    "hop": "Apache Hop",
    "redcap": "REDCap Custodian",
    "openwferu": "OpenWFEru",
    "openlineage": "OpenLineage",
}
OCCURRENCE_WINDOW = 100_000
# Hop's execution.json holds every connection of the project, which even a dead letter must not keep.
_HOP_METADATA = re.compile(r'(?:metadataJson|executorXml)\\?"\s*:(?!\s*null).*', re.DOTALL)


class Translation:
    def __init__(
        self,
        origin: str,
        zone_of: Callable[[str], Zone] = default_zone,
        *,
        day_first: bool | None = None,
        delivery: str = "",
        max_refusals: int | None = None,
    ) -> None:
        """`delivery` tells identical rows apart where they have no file or table to be counted in."""
        self.origin = origin
        self.source = "import"  # until a row has been recognised
        self.accepted = 0
        self.refused = 0
        self.batch = 0
        self.clocks: dict[str, Clock] = {}
        self._zone_of = zone_of
        self._max_refusals = max_refusals
        self._day_first = day_first
        self._delivery = content_number(delivery) if delivery else 0
        self._events: dict[RunHeader, list[Event]] = {}
        self._refusals: list[Refusal] = []
        self._recent: dict[int, int] = {}
        self._older: dict[int, int] = {}

    def clock(self, source: str) -> Clock:
        if source not in self.clocks:
            self.clocks[source] = Clock(self._zone_of(source), self._day_first)
        return self.clocks[source]

    def events(self, run: RunHeader) -> list[Event]:
        """The list to add a run's events to, good until `batch` changes."""
        return self._events.setdefault(run, [])

    def number(self, content: str) -> int:
        """The identity of this occurrence of a row.

        Identical rows bear the same time, so they lie close together and only recent rows are remembered.
        """
        number = xxh3_64_intdigest(content.encode(), self._delivery) >> 1
        recent = self._recent
        if number in recent or number in self._older:
            seen = recent.get(number) or self._older[number]
            recent[number] = seen + 1
            return content_number(str(number), str(seen))
        recent[number] = 1
        if len(recent) > OCCURRENCE_WINDOW:
            self._older, self._recent = recent, {}
        return number

    @contextmanager
    def row(self, place: str, payload: Any) -> Iterator[None]:
        """Count a row as accepted, or as refused if translating it raises BadRow."""
        try:
            yield
        except BadRow as error:
            self.refuse(place, str(error), payload)
        except RecursionError:
            self.refuse(place, "the row is nested too deeply", "")
        else:
            self.accepted += 1

    def refuse(self, place: str, reason: str, payload: Any) -> None:
        self.refused += 1
        kept = _HOP_METADATA.sub("[Hop's metadata is left out]", text(payload)[:MAX_MESSAGE_BYTES])
        origin = f"{self.origin}, {place}" if place else self.origin
        self._refusals.append(Refusal(origin, reason, kept.encode(errors="replace"), self.source))
        if self.refused == self._max_refusals:
            raise Unreadable(f"reading stopped at {place}, after {self.refused:,} bad rows")

    def take(self) -> tuple[list[Message], list[Refusal]]:
        """Hand over everything since the last call."""
        taken = [Message(run, events[:]) for run, events in self._events.items() if events], self._refusals
        for events in self._events.values():
            events.clear()  # translators still hold these lists
        self._events, self._refusals = {}, []
        self.batch += 1
        return taken
