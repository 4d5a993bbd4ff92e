"""What every sender promises, and what it does with a message that is refused."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from runmeter_common.settings import Settings
from runmeter_schemas.codec import AVRO_MARKER, Format, encode, message_in
from runmeter_schemas.dead_letters import excerpt, sanitize_dead_letter
from runmeter_schemas.events import DeadLetter, Message


class DeliveryError(Exception):
    """An outage: not everything was acknowledged, and sending it all again is safe.

    `brief` means that the destination is there, and may take it in a moment.
    """

    def __init__(self, message: str, status: int | None = None, brief: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.brief = brief


class KeyedMessage(NamedTuple):
    """An encoded message and the id of its run."""

    run_id: str
    payload: bytes


class Reason(str):
    """Why something became a dead letter, for people, with that letter's `code` for programs."""

    code: str | None = None


class Sender(ABC):
    """Each method raises DeliveryError in an outage."""

    acknowledged_at = 0.0  # when the destination last took something, by `time.monotonic`

    def __init__(self, settings: Settings, timeout: float) -> None:
        self.settings = settings
        self.timeout = timeout

    def send(self, messages: Sequence[KeyedMessage]) -> list[Reason]:
        """Deliver up to MAX_REQUEST_BYTES. Returns why anything went to `dead_letters`, where known."""
        deadline = self._deadline()
        reasons, letters = self._offer(messages, deadline)
        self._offer_dead_letters(letters, deadline)
        return reasons

    def send_dead_letters(self, letters: Sequence[DeadLetter]) -> None:
        """Deliver input that was refused on this host to `dead_letters`."""
        self.offer_dead_letters(letters)

    def offer(self, messages: Sequence[KeyedMessage]) -> tuple[list[Reason], list[DeadLetter]]:
        """As `send`, but each event that the destination will never take is returned, to be set aside."""
        return self._offer(messages, self._deadline())

    def offer_dead_letters(self, letters: Sequence[DeadLetter]) -> list[DeadLetter]:
        """As `send_dead_letters`. Returns those that were refused in turn, of which only an excerpt went."""
        return self._offer_dead_letters(letters, self._deadline())

    def disconnect(self) -> None:  # noqa: B027  (HTTP keeps no connection)
        """Hold no descriptor until the next call."""

    @abstractmethod
    def _deliver(
        self, messages: Sequence[KeyedMessage], deadline: float
    ) -> tuple[list[Reason], dict[int, str]]:
        """Why the destination made any dead letters, and why it will never take the message at a position."""

    @abstractmethod
    def _deliver_dead_letters(self, letters: Sequence[DeadLetter], deadline: float) -> dict[int, str]:
        """Why the destination will never take the dead letter at a position."""

    def _deadline(self) -> float:
        return time.monotonic() + self.timeout

    def _offer(
        self, messages: Sequence[KeyedMessage], deadline: float
    ) -> tuple[list[Reason], list[DeadLetter]]:
        reasons: list[Reason] = []
        letters: list[DeadLetter] = []
        while True:
            said, refused = self._deliver(messages, deadline)
            reasons += said
            smaller: list[KeyedMessage] = []
            for position, cause in refused.items():
                message = messages[position]
                if halves := _halves(message):
                    smaller += halves
                else:
                    letters.append(DeadLetter(f"run {message.run_id}", cause, message.payload))
                    reasons.append(Reason(cause))
            if not (messages := smaller):
                return reasons, letters

    def _offer_dead_letters(self, letters: Sequence[DeadLetter], deadline: float) -> list[DeadLetter]:
        fitted = [sanitize_dead_letter(letter) for letter in letters]
        refused = self._deliver_dead_letters(fitted, deadline) if fitted else {}
        excerpts = [excerpt(fitted[position]) for position in refused]
        if excerpts and (still := self._deliver_dead_letters(excerpts, deadline)):
            raise DeliveryError(f"a dead letter was refused: {min(still.values())}")
        return [letters[position] for position in refused]


def _halves(keyed: KeyedMessage) -> list[KeyedMessage]:
    """Nothing, for a lone event or what is not a message."""
    if not (message := message_in(keyed.payload)) or len(message.events) < 2:
        return []
    format: Format = "avro" if keyed.payload.startswith(AVRO_MARKER) else "json"
    middle = len(message.events) // 2
    return [
        KeyedMessage(keyed.run_id, encode(Message(message.run, half, message.emitter), format))
        for half in (message.events[:middle], message.events[middle:])
    ]
