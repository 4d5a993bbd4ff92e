"""Sending through a runmeter server."""

import time
from collections.abc import Callable, Sequence

import msgspec

from runmeter_common import http_client
from runmeter_common.halving import isolate
from runmeter_common.senders.base import DeliveryError, KeyedMessage, Reason, Sender
from runmeter_schemas.codec import FRAMES_TYPE, encode, join_frames
from runmeter_schemas.events import DeadLetter, Message, RunHeader

_EVENTS_PATH = "/api/v1/events"
_MAY_BE_THE_BODY = (400, 403, 413)  # 403 is how a web firewall refuses a text that it dislikes


class HttpSender(Sender):
    """`timeout` is for each wait on the server."""

    def check(self) -> None:
        """Raise DeliveryError unless a message with no events is taken."""
        self._post(_EVENTS_PATH, join_frames([encode(Message(RunHeader("check"), []))]), FRAMES_TYPE)

    def _deliver(
        self, messages: Sequence[KeyedMessage], deadline: float
    ) -> tuple[list[Reason], dict[int, str]]:
        reasons: list[Reason] = []

        def post(some: slice) -> None:
            body = join_frames(message.payload for message in messages[some])
            for item in self._post(_EVENTS_PATH, body, FRAMES_TYPE):
                reasons.append(reason := Reason(item["reason"]))
                reason.code = item.get("code")

        return reasons, self._refused_of(len(messages), post)

    def _deliver_dead_letters(self, letters: Sequence[DeadLetter], deadline: float) -> dict[int, str]:
        def post(some: slice) -> None:
            self._post("/api/v1/refused", msgspec.json.encode(letters[some]), "application/json")

        return self._refused_of(len(letters), post)

    def _refused_of(self, count: int, post: Callable[[slice], None]) -> dict[int, str]:
        def attempt(some: slice) -> None:
            post(some)
            self.acknowledged_at = time.monotonic()

        def may_be_the_body(error: BaseException) -> bool:
            return isinstance(error, DeliveryError) and error.status in _MAY_BE_THE_BODY

        refused = isolate(count, attempt, may_be_the_body, self.check)
        return {position: f"refused over HTTP: {error}" for position, error in refused}

    def _post(self, path: str, body: bytes, content_type: str) -> list[dict[str, str]]:
        """What the server put among its dead letters."""
        try:
            answer = http_client.request(
                self.settings, "send", path, body=body, content_type=content_type, timeout=self.timeout
            )
        except http_client.ServerError as error:
            raise DeliveryError(str(error), error.status, error.brief) from error
        if not isinstance(answer, dict) or "refused" not in answer:
            raise DeliveryError(f"{self.settings.url} answered, but not as runmeter does", 200, brief=True)
        return list(answer["refused"])
