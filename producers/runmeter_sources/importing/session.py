"""One run of the importer: its options, its counts and the way out for its events."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from runmeter import api, transport
from runmeter.settings import Settings
from runmeter.transport import DeliveryError, Parcel
from runmeter_schemas.codec import encode_within_limit
from runmeter_schemas.events import Message, Refusal
from runmeter_sources.translation import Translation
from runmeter_sources.zones import Zone, default_zone

BATCH_BYTES = 8 * 2**20
BATCHES_IN_FLIGHT = 2
SEND_TIMEOUT_S = 120

Item = TypeVar("Item")


@dataclass
class Options:
    settings: Settings
    timezone: str | None = None
    day_first: bool | None = None
    encoding: str | None = None
    tables: tuple[str, ...] = ()
    follow: bool = False

    def zone_of(self, source: str) -> Zone:
        if self.timezone:
            return Zone(self.timezone, "from --timezone")
        for setting in (f"TIMEZONE_{source.upper()}", "TIMEZONE"):
            if name := self.settings.get(setting):
                return Zone(name, f"from RUNMETER_{setting}")
        return default_zone(source)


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
    turned_down: Counter[str] = field(default_factory=Counter)  # the server's reasons


class Session:
    """Collects what translations produce. Subclasses decide what becomes of it."""

    def __init__(self, options: Options, warn: Callable[[str], None] = lambda _: None) -> None:
        self.options = options
        self.warn = warn
        self.tally = Tally()

    def translation(self, origin: str) -> Translation:
        printable = origin.encode(errors="replace").decode()
        return Translation(printable, self.options.zone_of, day_first=self.options.day_first)

    def collect(self, out: Translation) -> None:
        tally = self.tally
        tally.accepted += out.accepted
        tally.refused += out.refused
        if out.accepted:
            tally.sources.add(out.source)
        tally.zones |= {source: clock.zone for source, clock in out.clocks.items() if clock.used}
        self.deliver(*self.discard(out))

    def discard(self, out: Translation) -> tuple[list[Message], list[Refusal]]:
        out.accepted = out.refused = 0
        return out.take()

    def fail(self, origin: str, cause: object) -> None:
        self.tally.failed.append(f"{origin}: {cause}")
        self.warn(f"{origin}: {cause}")

    def deliver(self, messages: list[Message], refusals: list[Refusal]) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        """Return once everything collected has been durably accepted."""


class Eraser(Session):
    """Finds the runs that the input names, so that they can be imported afresh."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.run_ids: set[str] = set()

    def deliver(self, messages: list[Message], refusals: list[Refusal]) -> None:
        self.run_ids.update(message.run.id for message in messages)

    def erase(self) -> None:
        import msgspec

        for run_ids in _batches(self.run_ids, lambda _: BATCH_BYTES // 10_000):
            body = msgspec.json.encode({"run_ids": run_ids})
            api.request(self.options.settings, "admin", "/api/v1/erase", body=body)


class Shipper(Session):
    """Sends in the background, so that the server stores one batch while the next is read."""

    def __init__(self, options: Options, warn: Callable[[str], None]) -> None:
        super().__init__(options, warn)
        self.format = options.settings.format
        self.sender = transport.connect(options.settings, SEND_TIMEOUT_S)
        self._pool = ThreadPoolExecutor(BATCHES_IN_FLIGHT)
        self._in_flight: deque[tuple[Callable[[], list[str] | None], Future[list[str] | None]]] = deque()
        self._parcels: list[Parcel] = []
        self._bytes = 0

    def deliver(self, messages: list[Message], refusals: list[Refusal]) -> None:
        for message in messages:
            for payload in encode_within_limit(message, self.format):
                self._parcels.append(Parcel(message.run.id, payload))
                self._bytes += len(payload)
                if self._bytes > BATCH_BYTES:
                    self._send_parcels()
        for refusal in refusals:
            self.warn(f"{refusal.origin}: {refusal.reason}")
        for batch in _batches(refusals, lambda refusal: len(refusal.payload) + 1000):
            self._start(partial(self.sender.send_refusals, batch))

    def flush(self) -> None:
        self._send_parcels()
        while self._in_flight:
            self._finish_oldest()

    def _send_parcels(self) -> None:
        parcels, self._parcels, self._bytes = self._parcels, [], 0
        if parcels:
            self._start(partial(self.sender.send, parcels))

    def _start(self, send: Callable[[], list[str] | None]) -> None:
        if len(self._in_flight) == BATCHES_IN_FLIGHT:
            self._finish_oldest()
        self._in_flight.append((send, self._pool.submit(send)))

    def _finish_oldest(self) -> None:
        send, future = self._in_flight.popleft()
        attempt: Callable[[], list[str] | None] = future.result
        for failures in range(2**31):
            try:
                reasons = attempt() or []
                break
            except DeliveryError as error:
                if not self._worth_retrying(error, failures):
                    raise
                if not failures:
                    self.warn(f"{error}; trying again")
                time.sleep(min(0.5 * 2 ** min(failures, 6), 10))
                attempt = send
        for reason in reasons:
            self.warn(f"refused by the server: {reason}")
        self.tally.turned_down.update(reasons)

    def _worth_retrying(self, error: DeliveryError, failures: int) -> bool:
        status = getattr(error.__cause__, "status", None)
        if status is not None and status < 500:
            return False
        return self.options.follow or (status is not None and failures < 5)


def _batches(items: Iterable[Item], size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    size = 0
    for item in items:
        batch.append(item)
        if (size := size + size_of(item)) >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
