"""Carries sealed segments to their destination, and deletes them once they are acknowledged."""

import http.client  # noqa: F401  (which `api` would load at its first request)
import socket
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from runmeter import api, segments, transport
from runmeter.notices import say
from runmeter.packing import pack
from runmeter.settings import Settings
from runmeter.spool import Sealed
from runmeter_schemas.codec import encode
from runmeter_schemas.events import Message, Refusal, RunHeader

REQUEST_BYTES = 1_000_000  # what a proxy with default settings lets through
_FILES_AT_ONCE = 50
_PROBE_TIMEOUT_S = 3


class Courier:
    """Making one loads all the code that it will need."""

    def __init__(self, settings: Settings, timeout: float = 30) -> None:
        self.settings = settings
        self.format = settings.format
        self.sender = transport.connect(settings, timeout)
        self.events_adopted = 0  # shipped for other processes
        self._undeletable: set[Path] = set()  # on a read-only disk; shipped once by each process
        encode(Message(RunHeader(""), []), self.format)
        "".encode("idna")

    def probe(self) -> None:
        """Raise DeliveryError if nothing answers, sooner than a delivery would."""
        if brokers := self.settings.get("KAFKA"):
            _connect_to_any(brokers)
            return
        try:
            api.request(self.settings, "send", "/healthz", timeout=_PROBE_TIMEOUT_S)
        except api.ServerError as error:
            if error.status is None:
                raise transport.DeliveryError(str(error)) from error

    def ship_batch(self, own: list[Sealed], others: Iterator[Path]) -> bool:
        """Ship about one request's worth, this process's own first. False if there was nothing."""
        contents: list[tuple[Sealed, bytes]] = []
        mine = own[:_FILES_AT_ONCE]
        others = (path for path in others if path not in self._undeletable)
        with ExitStack() as claims:
            size = 0
            for segment, content in _read(mine, others, claims):
                contents.append((segment, content))
                size += len(content)
                if size >= REQUEST_BYTES // 2 or len(contents) >= _FILES_AT_ONCE:
                    break
            self._send(
                parcel
                for number, (segment, content) in enumerate(contents)
                for parcel in self._parcels(segment, content, own=number < len(mine))
            )
        self.events_adopted += sum(segments.count_events(content) for _, content in contents[len(mine) :])
        for segment, _ in contents:
            if isinstance(segment, Path):
                try:
                    segment.unlink(missing_ok=True)
                except OSError:
                    self._undeletable.add(segment)
        del own[: min(len(mine), len(contents))]
        return bool(contents)

    def _parcels(self, segment: Sealed, content: bytes, own: bool) -> list[transport.Parcel]:
        if own:
            with suppress(ValueError):
                return [transport.Parcel(*parcel) for parcel in pack(content, self.format)]
        damaged: list[bytes] = []  # a power cut can leave anything in a file
        parcels = [transport.Parcel(*parcel) for parcel in pack(content, self.format, damaged)]
        if damaged:
            origin = f"spool {segment if isinstance(segment, Path) else 'in memory'}"
            self.sender.send_refusals([Refusal(origin, f"{len(damaged)} damaged lines", b"\n".join(damaged))])
        return parcels

    def _send(self, parcels: Iterable[transport.Parcel]) -> None:
        requests: list[list[transport.Parcel]] = []
        size = REQUEST_BYTES
        for parcel in parcels:
            if size + len(parcel.payload) >= REQUEST_BYTES:
                requests.append([])
                size = 0
            requests[-1].append(parcel)
            size += len(parcel.payload) + 4
        for request in requests:
            if refused := self.sender.send(request):
                say(f"some events went to dead_letters: {refused[0]}")


def _read(own: list[Sealed], others: Iterator[Path], claims: ExitStack) -> Iterator[tuple[Sealed, bytes]]:
    for segment in own:
        content = segment if isinstance(segment, bytes) else b""
        if isinstance(segment, Path):
            # Whoever else has claimed it may be stuck, and a repeat is harmless: send it regardless.
            with suppress(FileNotFoundError):
                if file := segments.claim(segment):
                    claims.callback(segments.release, file)
                content = segment.read_bytes()
        yield segment, content
    for path in others:
        with suppress(PermissionError):  # another user's
            if path not in own and (file := segments.claim(path)):
                claims.callback(segments.release, file)
                yield path, file.readall()


def _connect_to_any(brokers: str) -> None:
    trouble: object = "no address"
    for broker in brokers.split(","):
        host, _, port = broker.strip().split("://")[-1].rpartition(":")
        address = (host.strip("[]"), int(port)) if host and port.isdigit() else (port, 9092)
        try:
            socket.create_connection(address, _PROBE_TIMEOUT_S).close()
            return
        except OSError as error:
            trouble = error
    raise transport.DeliveryError(f"cannot reach Kafka at {brokers} ({trouble})")
