"""What becomes of an import's events: they are sent, or their runs are erased ahead of that."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import msgspec
import stamina

from runmeter_common import http_client, senders
from runmeter_common.senders.base import DeliveryError, KeyedMessage, Reason
from runmeter_schemas.codec import encode_within_limit
from runmeter_schemas.events import TIMEZONE_CLASH, DeadLetter, Message, RunHeader
from runmeter_sources.importing.session import Options, Session, ZoneClash
from runmeter_sources.parsing.translation import cause_of
from runmeter_sources.zone_clash import CLASH

BATCH_BYTES = 12 * 2**20
BATCHES_IN_FLIGHT = 2
SEND_TIMEOUT_S = 120
ERASE_TIMEOUT_S = 900
RUNS_PER_ERASURE = 100_000
ASK_TIMEOUT_S = 10
RETRIES = 6

Send = Callable[[], list[Reason] | None]


class ErasingSession(Session):
    """Finds the runs that the input names, so that they can be imported afresh."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.run_ids: set[str] = set()

    def deliver(self, messages: list[Message], dead_letters: list[DeadLetter], origin: str) -> None:
        self.run_ids.update(message.run.id for message in messages)

    def erase(self) -> None:
        run_ids = list(self.run_ids)
        for start in range(0, len(run_ids), RUNS_PER_ERASURE):
            body = msgspec.json.encode({"run_ids": run_ids[start : start + RUNS_PER_ERASURE]})
            http_client.request(
                self.options.settings, "admin", "/api/v1/erase", body=body, timeout=ERASE_TIMEOUT_S
            )


class _Delivery(NamedTuple):
    send: Send
    result: Future[list[Reason] | None]


class SendingSession(Session):
    """Sends in the background, so that the server stores one batch while the next is read."""

    def __init__(self, options: Options, warn: Callable[[str], None]) -> None:
        super().__init__(options, warn)
        self.format = options.settings.format
        self.sender = senders.connect(options.settings, SEND_TIMEOUT_S)
        # Kafka's producer overlaps its own sends, and waits for all of them at once.
        self._pool = ThreadPoolExecutor(1 if options.settings.kafka else BATCHES_IN_FLIGHT)
        self._in_flight: deque[_Delivery] = deque()
        self._messages: list[KeyedMessage] = []
        self._dead_letters: list[DeadLetter] = []
        self._bytes = 0
        self._zones_tried: set[str | None] = {None}

    def deliver(self, messages: list[Message], dead_letters: list[DeadLetter], origin: str) -> None:
        for message in messages:
            # A file's first run is its oldest, so it meets a clash before any new run is stored.
            is_first_in_zone = message.run.timezone not in self._zones_tried
            if is_first_in_zone and self.options.settings.kafka:
                self._ask_about_zone(message.run)
            for payload in self._encoded(message, dead_letters, origin):
                self._messages.append(KeyedMessage(message.run.id, payload))
                self._bytes += len(payload)
                if self._bytes > BATCH_BYTES:
                    self._send_collected()
            if is_first_in_zone:
                self._zones_tried.add(message.run.timezone)
                self.flush()
        for letter in dead_letters:
            self.warn(f"{letter.origin}: {letter.reason}")
            self._dead_letters.append(letter)
            self._bytes += len(letter.payload) + len(letter.origin) + len(letter.reason) + 100
            if self._bytes > BATCH_BYTES:
                self._send_collected()

    def flush(self) -> None:
        self._send_collected()
        while self._in_flight:
            self._finish_oldest()
        super().flush()

    def _encoded(self, message: Message, dead_letters: list[DeadLetter], origin: str) -> list[bytes]:
        """An event that cannot be encoded is added to `dead_letters`. Readers foresee most such."""
        try:
            return list(encode_within_limit(message, self.format))
        except Exception as error:
            if len(message.events) > 1:
                alone = (Message(message.run, [event]) for event in message.events)
                return [
                    payload for single in alone for payload in self._encoded(single, dead_letters, origin)
                ]
            written = ascii(message).encode()
            dead_letters.append(
                DeadLetter(f"{origin}, run {message.run.id}", cause_of(error), written, "import")
            )
            self._count_as_refused()
            return []

    def _count_as_refused(self) -> None:
        self.tally.accepted -= 1
        self.tally.refused += 1

    def _ask_about_zone(self, run: RunHeader) -> None:
        """Kafka passes on no answer from the store, so a server is asked, if one is known."""
        settings = self.options.settings
        try:
            if not (settings.url_is_set or settings.is_own_server):
                raise http_client.ServerError("RUNMETER_URL is not set")
            path = "/api/v1/queries/run_timezones"
            stored = http_client.request(
                settings, "read", path, query={"run_ids": run.id}, timeout=ASK_TIMEOUT_S
            )
        except http_client.ServerError as error:
            self.warn(
                f"Could not check that these runs are not stored in a zone other than {run.timezone}: "
                f"{error}. Rows of any that are will go to dead_letters."
            )
            return
        if stored and stored[0]["timezone"] != run.timezone:
            raise ZoneClash(CLASH.format(run.id, stored[0]["timezone"], run.timezone))

    def _send_collected(self) -> None:
        if self._messages:
            self._start(partial(self.sender.send, self._messages))
        if self._dead_letters:
            self._start(partial(self.sender.send_dead_letters, self._dead_letters))
        self._messages, self._dead_letters, self._bytes = [], [], 0

    def _start(self, send: Send) -> None:
        if len(self._in_flight) == BATCHES_IN_FLIGHT:
            self._finish_oldest()
        self._in_flight.append(_Delivery(send, self._pool.submit(send)))

    def _finish_oldest(self) -> None:
        for reason in self._result_of(self._in_flight.popleft()) or ():
            if reason.code == TIMEZONE_CLASH:
                raise ZoneClash(reason)
            self._count_as_refused()
            self.warn(f"the server refused an event: {reason}")

    def _result_of(self, delivery: _Delivery) -> list[Reason] | None:
        """Wait for a delivery, and retry it here if it failed. Raises DeliveryError."""
        try:
            return delivery.result.result()
        except DeliveryError as error:
            if not self._is_retriable(error):
                raise
            self.warn(f"{error}; trying again")
        attempts = None if self.options.follow else RETRIES
        retry = stamina.RetryingCaller(attempts, timeout=None, wait_initial=1, wait_max=10)
        return retry(self._is_retriable, delivery.send)

    def _is_retriable(self, error: BaseException) -> bool:
        """A follower also waits for a destination that is away, but not for one that turns it down."""
        if not isinstance(error, DeliveryError):
            return False
        return error.brief or (self.options.follow and error.status is None)
