"""One run of the importer: its options and its counts."""

from collections.abc import Callable
from dataclasses import dataclass, field

from runmeter_common.settings import Settings
from runmeter_schemas.events import DeadLetter, Message
from runmeter_sources import registry
from runmeter_sources.parsing.source import Catalog
from runmeter_sources.parsing.translation import Translation
from runmeter_sources.parsing.zones import Zone, configured_zone


@dataclass
class Options:
    settings: Settings
    timezone: str | None = None
    day_first: bool | None = None
    encoding: str | None = None
    tables: tuple[str, ...] = ()
    follow: bool = False
    source: str | None = None

    @property
    def catalog(self) -> Catalog:
        return registry.catalog(self.source)

    def zone_of(self, source: str) -> Zone:
        if self.timezone:
            return Zone(self.timezone, "from --timezone")
        return configured_zone(self.settings, source) or registry.default_zone(source)


@dataclass
class Tally:
    accepted: int = 0
    refused: int = 0
    bytes_read: int = 0
    sources: set[str] = field(default_factory=set)
    zones: dict[str, Zone] = field(default_factory=dict)  # by source, where one was assumed
    failed: list[str] = field(default_factory=list)  # inputs that could not be read, each with its cause
    skipped: list[str] = field(default_factory=list)  # files of a folder that are in no known form
    unrecognised: bool = False


class ZoneClash(Exception):
    """A run is already stored in another zone. Going on would leave a job's history in two."""


class Session:
    """Collects what translations produce. Subclasses decide what becomes of it."""

    def __init__(self, options: Options, warn: Callable[[str], None] = lambda _: None) -> None:
        self.options = options
        self.warn = warn
        self.tally = Tally()
        self.after_flush: list[Callable[[], None]] = []

    def translation(self, origin: str) -> Translation:
        printable = origin.encode(errors="replace").decode()
        return Translation(
            printable, self.options.zone_of, registry.redact, day_first=self.options.day_first, is_import=True
        )

    def collect(self, out: Translation) -> None:
        tally = self.tally
        tally.accepted += out.accepted
        tally.refused += out.refused
        if out.accepted:
            tally.sources.add(out.source)
        tally.zones |= {
            source: parser.zone for source, parser in out.timestamp_parsers.items() if parser.used
        }
        self.deliver(*self.discard(out), out.origin)

    def discard(self, out: Translation) -> tuple[list[Message], list[DeadLetter]]:
        out.accepted = out.refused = 0
        return out.take()

    def fail(self, origin: str, cause: object) -> None:
        self.tally.failed.append(f"{origin}: {cause}")
        self.warn(f"{origin}: {cause}")

    def deliver(self, messages: list[Message], dead_letters: list[DeadLetter], origin: str) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        """Return once everything collected has been durably accepted."""
        callbacks, self.after_flush = self.after_flush, []
        for callback in callbacks:
            callback()
