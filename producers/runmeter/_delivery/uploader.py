"""Carries sealed segments to their destination, and deletes them once they are acknowledged."""

import errno
import importlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from runmeter._delivery import disk_usage, kept_letters, segments
from runmeter._delivery.packing import pack
from runmeter._delivery.segments import Sealed
from runmeter_common import extras, http_client, senders
from runmeter_common.diagnostics import warn_once
from runmeter_common.senders import DeliveryError, KeyedMessage
from runmeter_common.settings import Settings
from runmeter_schemas.codec import encode, message_in
from runmeter_schemas.events import DeadLetter, Message, RunHeader
from runmeter_schemas.masking import mask_event

REQUEST_BYTES = 1_000_000  # what a proxy with default settings lets through
_FILES_AT_ONCE = 50
_PROBE_TIMEOUT_S = 3
_STARTS_AND_ENDINGS = ("run_start", "run_end", "step_start", "step_end")
_NOT_THE_FILES_FAULT = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EBADF)


def load_code(settings: Settings) -> None:
    """Import now all that shipping with these settings would import later. Raises MissingExtra."""
    "".encode("idna")
    importlib.import_module("http.client")
    extras.require_for(settings)
    encode(Message(RunHeader(""), []), settings.format)


class SegmentUploader:
    """Ships the spool in `folder`. An outage raises DeliveryError, and leaves the segments where they are."""

    def __init__(self, settings: Settings, folder: Path, timeout: float = 30) -> None:
        self.settings = settings
        self.folder = folder
        self.format = settings.format
        self.sender = senders.connect(settings, timeout, idempotent=False)
        self.events_adopted = 0  # shipped for other processes
        self.unreadable: dict[Path, str] = {}  # with the cause
        self._undeletable: set[Path] = set()  # on a read-only disk; shipped once by each process

    def probe(self) -> None:
        """Raise DeliveryError if nothing answers, sooner than a delivery would."""
        if kafka := self.settings.kafka:
            _connect_to_any(kafka["bootstrap.servers"])
            return
        try:
            http_client.request(self.settings, "send", "/healthz", timeout=_PROBE_TIMEOUT_S)
        except http_client.ServerError as error:
            if error.status is None:
                raise DeliveryError(str(error), brief=error.brief) from error

    def ship_own(self, own: list[Sealed]) -> None:
        """Ship about one request's worth from the front of this process's segments, and take it off."""
        with ExitStack() as claims:
            batch = _batch((segment, self._read_own(segment, claims)) for segment in own[:_FILES_AT_ONCE])
            self._ship(batch, own=True)
        self._delete(batch)
        del own[: len(batch)]

    def ship_others(self, paths: Iterator[Path]) -> bool:
        """Ship about one request's worth of what no other process is using. False if there was nothing."""
        with ExitStack() as claims:
            batch = _batch((path, content) for path in paths if (content := self._adopt(path, claims)))
            self._ship(batch, own=False)
        self._delete(batch)
        self.events_adopted += sum(segments.count_events(content) for _, content in batch)
        return bool(batch)

    def ship_set_aside(self) -> None:
        """Offer again the dead letters that were kept on this host."""
        for path in segments.listing(kept_letters.folder_in(self.folder)):
            if (dead_letters := kept_letters.read(path)) and not self.sender.offer_dead_letters(dead_letters):
                with suppress(OSError):
                    path.unlink()

    def _read_own(self, segment: Sealed, claims: ExitStack) -> bytes:
        if isinstance(segment, bytes):
            return segment
        try:
            # Whoever else has claimed it may be stuck, and a repeat is harmless: send it regardless.
            return self._claim(segment, claims) or segments.read(segment)
        except OSError as error:
            return self._pass_over(segment, error)

    def _adopt(self, path: Path, claims: ExitStack) -> bytes:
        try:
            return b"" if path in self._undeletable or path in self.unreadable else self._claim(path, claims)
        except OSError as error:
            return self._pass_over(path, error)

    @staticmethod
    def _claim(path: Path, claims: ExitStack) -> bytes:
        if not (file := segments.claim(path)):
            return b""
        claims.callback(segments.release, file)
        return file.readall()

    def _pass_over(self, path: Path, error: OSError) -> bytes:
        """A file that cannot be read, such as another user's, stays where it is."""
        if error.errno in _NOT_THE_FILES_FAULT:
            raise DeliveryError(f"cannot read the spool ({error.strerror})", brief=True) from error
        if not isinstance(error, FileNotFoundError):
            self.unreadable[path] = error.strerror or str(error)
        return b""

    def _ship(self, batch: list[tuple[Sealed, bytes]], own: bool) -> None:
        messages: list[KeyedMessage] = []
        dead_letters: list[DeadLetter] = []
        for segment, content in batch:
            origin = f"spool {segment if isinstance(segment, Path) else 'in memory'}"
            messages += map(KeyedMessage._make, pack(content, self.format, dead_letters, origin, own))
        reasons = [letter.reason for letter in dead_letters]
        for request in _requests(messages):
            said, refused = self.sender.offer(request)
            reasons += said
            dead_letters += refused
        for request in _requests(filter(None, map(self._outline, dead_letters))):
            self.sender.offer(request)
        if dead_letters:
            self._set_aside(dead_letters)
        if reasons:
            warn_once(f"some events went to dead_letters: {reasons[0]}")

    def _outline(self, letter: DeadLetter) -> KeyedMessage | None:
        """A refused start or ending without its text, so that its run or step still has a status."""
        message = message_in(letter.payload)
        if not message or len(message.events) != 1 or message.events[0].kind not in _STARTS_AND_ENDINGS:
            return None
        message.events[0].message = message.events[0].data = None
        with suppress(Exception):  # what is left may be at fault too
            message.events = [mask_event(message.events[0])]
            return KeyedMessage(message.run.id, encode(message, self.format))
        return None

    def _set_aside(self, dead_letters: list[DeadLetter]) -> None:
        """Dead letters that the destination will not take must not hold up the events behind them."""
        try:
            dead_letters = self.sender.offer_dead_letters(dead_letters)
        except DeliveryError as error:
            if error.brief:
                raise
        if dead_letters:
            try:
                path = kept_letters.keep(self.folder, self.settings.destination, dead_letters)
                warn_once(f"dead letters that the destination did not take are kept in {path.parent}")
            except OSError as error:
                warn_once(
                    f"dead letters that the destination did not take could not be kept ({error.strerror})"
                )

    def _delete(self, batch: list[tuple[Sealed, bytes]]) -> None:
        for segment, content in batch:
            if isinstance(segment, Path) and segment not in self.unreadable:
                try:
                    segment.unlink()
                    disk_usage.note(self.folder, len(content), 0)
                except FileNotFoundError:
                    pass
                except OSError:
                    self._undeletable.add(segment)


def _batch(contents: Iterable[tuple[Sealed, bytes]]) -> list[tuple[Sealed, bytes]]:
    batch, size = [], 0
    for segment, content in contents:
        batch.append((segment, content))
        size += len(content)
        if size >= REQUEST_BYTES // 2 or len(batch) >= _FILES_AT_ONCE:
            break
    return batch


def _requests(messages: Iterable[KeyedMessage]) -> list[list[KeyedMessage]]:
    requests: list[list[KeyedMessage]] = []
    size = REQUEST_BYTES
    for message in messages:
        if size + len(message.payload) >= REQUEST_BYTES:
            requests.append([])
            size = 0
        requests[-1].append(message)
        size += len(message.payload) + 4
    return requests


def _connect_to_any(brokers: str) -> None:
    trouble: object = "no address"
    for broker in brokers.split(","):
        host, _, port = broker.strip().split("://")[-1].rpartition(":")
        address = (host.strip("[]"), int(port)) if host and port.isdigit() else (port, 9092)
        try:
            http_client.open_socket(address, _PROBE_TIMEOUT_S).close()
            return
        except OSError as error:
            trouble = error
    raise DeliveryError(f"cannot reach Kafka at {brokers} ({trouble})")
