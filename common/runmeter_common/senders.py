"""Hand messages to Kafka or the server, and return only once they are durably accepted.

A failure is an outage, which raises DeliveryError, or a refusal of one item, which never does.
"""

import io
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec

from runmeter_common import http_client
from runmeter_common.halving import isolate
from runmeter_common.schema_registry import SchemaRegistry
from runmeter_common.settings import LOCAL_KAFKA, SettingError, Settings
from runmeter_schemas import topics
from runmeter_schemas.codec import (
    AVRO_MARKER,
    FRAMES_TYPE,
    Format,
    avro_prefix,
    avro_schema,
    encode,
    join_frames,
)
from runmeter_schemas.events import DeadLetter, Message, RunHeader
from runmeter_schemas.limits import MAX_ID_BYTES, MAX_MESSAGE_BYTES
from runmeter_schemas.masking import mask, mask_bytes

T = TypeVar("T")

_EVENTS_PATH = "/api/v1/events"
_REASON_LENGTH = 2000
_EXCERPT_BYTES = 200  # what is sent of a dead letter that is itself refused
_MASKED_BEYOND = 4096  # past the cut, as half a secret would not be recognised
_MAY_BE_THE_BODY = (400, 403, 413)  # 403 is how a web firewall refuses a text that it dislikes
_KAFKA_REFUSALS = ("MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE", "INVALID_RECORD")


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


class Sender(ABC):
    """Each method raises DeliveryError in an outage."""

    acknowledged_at = 0.0  # when the destination last took something, by `time.monotonic`

    def __init__(self, settings: Settings, timeout: float) -> None:
        self.settings = settings
        self.timeout = timeout

    def send(self, parcels: Sequence[KeyedMessage]) -> list[str]:
        """Deliver up to MAX_REQUEST_BYTES. Returns why anything went to `dead_letters`, where known."""
        deadline = self._deadline()
        reasons, refusals = self._offer(parcels, deadline)
        self._offer_refusals(refusals, deadline)
        return reasons

    def send_refusals(self, refusals: Sequence[DeadLetter]) -> None:
        """Deliver input that was refused on this host to `dead_letters`."""
        self.offer_refusals(refusals)

    def offer(self, parcels: Sequence[KeyedMessage]) -> tuple[list[str], list[DeadLetter]]:
        """As `send`, but each event that the destination will never take is returned, to be set aside."""
        return self._offer(parcels, self._deadline())

    def offer_refusals(self, refusals: Sequence[DeadLetter]) -> list[DeadLetter]:
        """As `send_refusals`. Returns those that were refused in turn, of which only an excerpt went."""
        return self._offer_refusals(refusals, self._deadline())

    def disconnect(self) -> None:  # noqa: B027  (HTTP keeps no connection)
        """Hold no descriptor until the next call."""

    @abstractmethod
    def _deliver(self, parcels: Sequence[KeyedMessage], deadline: float) -> tuple[list[str], dict[int, str]]:
        """Why the destination made any dead letters, and why it will never take the parcel at a position."""

    @abstractmethod
    def _deliver_refusals(self, refusals: Sequence[DeadLetter], deadline: float) -> dict[int, str]:
        """Why the destination will never take the refusal at a position."""

    def _deadline(self) -> float:
        return time.monotonic() + self.timeout

    def _offer(self, parcels: Sequence[KeyedMessage], deadline: float) -> tuple[list[str], list[DeadLetter]]:
        reasons: list[str] = []
        refusals: list[DeadLetter] = []
        while True:
            said, refused = self._deliver(parcels, deadline)
            reasons += said
            smaller: list[KeyedMessage] = []
            for position, cause in refused.items():
                parcel = parcels[position]
                if halves := _halves(parcel):
                    smaller += halves
                else:
                    refusals.append(DeadLetter(f"run {parcel.run_id}", cause, parcel.payload))
                    reasons.append(cause)
            if not (parcels := smaller):
                return reasons, refusals

    def _offer_refusals(self, refusals: Sequence[DeadLetter], deadline: float) -> list[DeadLetter]:
        fitted = [sanitize_dead_letter(refusal) for refusal in refusals]
        refused = self._deliver_refusals(fitted, deadline) if fitted else {}
        if refused and (still := self._deliver_refusals([_excerpt(fitted[at]) for at in refused], deadline)):
            raise DeliveryError(f"a dead letter was refused: {min(still.values())}")
        return [refusals[position] for position in refused]


def connect(settings: Settings, timeout: float = 30, idempotent: bool = True) -> Sender:
    """One that often disconnects should not be `idempotent`: brokers remember each producer for a day."""
    return KafkaSender(settings, timeout, idempotent) if settings.kafka else HttpSender(settings, timeout)


def kafka_client(kind: Callable[[dict[str, Any]], T], config: dict[str, Any]) -> T:
    from confluent_kafka import KafkaException

    if config.get("bootstrap.servers") == LOCAL_KAFKA:
        raise SettingError("this home has no local Kafka yet: `runmeter up --kafka local` starts one")
    try:
        return kind(config)
    except KafkaException as error:
        raise SettingError(f"RUNMETER_KAFKA_*: {error.args[0].str()}") from error


def sanitize_dead_letter(refusal: DeadLetter) -> DeadLetter:
    """A refusal as it may be sent and stored: masked, valid text, and no larger than a message.

    It never raises. A part that cannot be masked is withheld.
    """
    try:
        payload = mask_bytes(refusal.payload[: MAX_MESSAGE_BYTES + _MASKED_BEYOND])[:MAX_MESSAGE_BYTES]
    except Exception as error:
        payload = _withheld(error).encode()
    origin, reason = (_fitted(text, _REASON_LENGTH) for text in (refusal.origin, refusal.reason))
    return DeadLetter(origin, reason, payload, _fitted(refusal.source, MAX_ID_BYTES))


def _fitted(text: str, length: int) -> str:
    try:
        return mask(text[: length + _MASKED_BEYOND]).encode(errors="backslashreplace").decode()[:length]
    except Exception as error:
        return _withheld(error)


def _withheld(error: Exception) -> str:
    return f"withheld, since masking it raised {type(error).__name__}"


def _excerpt(refusal: DeadLetter) -> DeadLetter:
    reason = f"{refusal.reason[:_EXCERPT_BYTES]}; only the start of its {len(refusal.payload):,} bytes fitted"
    return DeadLetter(
        refusal.origin[:_EXCERPT_BYTES], reason, refusal.payload[:_EXCERPT_BYTES], refusal.source
    )


def message_in(payload: bytes) -> Message | None:
    """What this release encoded, in either format. None for anything else."""
    try:
        if not payload.startswith(AVRO_MARKER):
            return msgspec.json.decode(payload, type=Message)
        import fastavro

        body = io.BytesIO(payload.removeprefix(avro_prefix()))
        return msgspec.convert(fastavro.schemaless_reader(body, avro_schema()), Message)
    except Exception:  # fastavro has no error type of its own
        return None


def _halves(parcel: KeyedMessage) -> list[KeyedMessage]:
    """Nothing, for a lone event or what is not a message."""
    if not (message := message_in(parcel.payload)) or len(message.events) < 2:
        return []
    format: Format = "avro" if parcel.payload.startswith(AVRO_MARKER) else "json"
    middle = len(message.events) // 2
    return [
        KeyedMessage(parcel.run_id, encode(Message(message.run, half, message.emitter), format))
        for half in (message.events[:middle], message.events[middle:])
    ]


class HttpSender(Sender):
    """`timeout` is for each wait on the server."""

    def check(self) -> None:
        """Raise DeliveryError unless a message with no events is taken."""
        self._post(_EVENTS_PATH, join_frames([encode(Message(RunHeader("check"), []))]), FRAMES_TYPE)

    def _deliver(self, parcels: Sequence[KeyedMessage], deadline: float) -> tuple[list[str], dict[int, str]]:
        reasons: list[str] = []

        def post(some: slice) -> None:
            body = join_frames(parcel.payload for parcel in parcels[some])
            reasons.extend(one["reason"] for one in self._post(_EVENTS_PATH, body, FRAMES_TYPE))

        return reasons, self._refused_of(len(parcels), post)

    def _deliver_refusals(self, refusals: Sequence[DeadLetter], deadline: float) -> dict[int, str]:
        def post(some: slice) -> None:
            self._post("/api/v1/refused", msgspec.json.encode(refusals[some]), "application/json")

        return self._refused_of(len(refusals), post)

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


class _RefusedByKafka(Exception):
    """One of the records will never be taken. Kafka fails those that were batched with it too."""


class KafkaSender(Sender):
    """`timeout` is for a whole call.

    Not usable after a fork: make another in the child, and keep this one referenced.
    """

    def __init__(self, settings: Settings, timeout: float, idempotent: bool = True) -> None:
        super().__init__(settings, timeout)
        self.idempotent = idempotent
        self.registry = SchemaRegistry.of(settings)
        self.last_trouble = ""
        self._producer: Any = self._open()

    def disconnect(self) -> None:
        self._producer = None

    def publish(self, topic: str, records: Iterable[dict[str, Any]]) -> dict[int, str]:
        """Produce records (keyword arguments of `Producer.produce`) and wait for every acknowledgement.

        Returns the positions of those that Kafka refuses for good, each with its cause.
        """
        return self._publish(topic, list(records), self._deadline())

    def _open(self) -> Any:
        from confluent_kafka import Producer

        self.config = self.settings.kafka or {}
        defaults = {"compression.type": "zstd", "linger.ms": 2, "log_level": 0}
        guarantees = {
            "acks": "all",
            "enable.idempotence": self.idempotent,
            "partitioner": "murmur2_random",
            "message.timeout.ms": int(self.timeout * 1000),
            "error_cb": self._note_trouble,
        }
        return kafka_client(Producer, {**defaults, **self.config, **guarantees})

    def _deliver(self, parcels: Sequence[KeyedMessage], deadline: float) -> tuple[list[str], dict[int, str]]:
        fitting = [at for at, parcel in enumerate(parcels) if len(parcel.payload) <= MAX_MESSAGE_BYTES]
        records = [
            {"key": parcels[at].run_id, "value": self._framed(parcels[at].payload, deadline)}
            for at in fitting
        ]
        refused = {
            fitting[at]: cause for at, cause in self._publish(topics.EVENTS, records, deadline).items()
        }
        oversized = sorted(set(range(len(parcels))).difference(fitting))
        limit = f"the message is over the limit of {MAX_MESSAGE_BYTES:,} bytes"
        return [], dict.fromkeys(oversized, limit) | refused

    def _deliver_refusals(self, refusals: Sequence[DeadLetter], deadline: float) -> dict[int, str]:
        return self._publish(
            topics.REFUSED, [{"value": msgspec.msgpack.encode(one)} for one in refusals], deadline
        )

    def _framed(self, payload: bytes, deadline: float) -> bytes:
        try:
            return self.registry.frame(payload, deadline) if self.registry else payload
        except http_client.ServerError as error:
            raise DeliveryError(str(error), brief=error.brief) from error

    def _publish(self, topic: str, records: list[dict[str, Any]], deadline: float) -> dict[int, str]:
        acknowledged: set[int] = set()

        def attempt(some: slice) -> None:
            waiting = {at: records[at] for at in range(some.start, some.stop) if at not in acknowledged}
            outcomes = self._produce(topic, waiting, deadline) if waiting else {}
            errors = [error for error in outcomes.values() if error]
            outage = next((error for error in errors if error.name() not in _KAFKA_REFUSALS), None)
            if outage or len(outcomes) < len(waiting):
                raise self._outage(outage)
            if len(errors) < len(outcomes):
                acknowledged.update(at for at, error in outcomes.items() if not error)
                self.last_trouble, self.acknowledged_at = "", time.monotonic()
            if errors:
                raise _RefusedByKafka(errors[0].str())

        refused = isolate(len(records), attempt, lambda error: isinstance(error, _RefusedByKafka))
        return {position: f"refused by Kafka: {error}" for position, error in refused}

    def _produce(self, topic: str, records: dict[int, dict[str, Any]], deadline: float) -> dict[int, Any]:
        """The error or None of each record whose fate is known by the deadline."""
        from confluent_kafka import KafkaException

        if self._producer is None:
            self._producer = self._open()
        producer = self._producer
        outcomes: dict[int, Any] = {}

        def report(position: int, error: Any, _message: object) -> None:
            outcomes[position] = error

        try:
            for position, record in records.items():
                while len(producer) >= 50_000:  # librdkafka refuses more than 100,000
                    producer.poll(0.01)
                    if time.monotonic() > deadline:
                        return outcomes
                try:
                    producer.produce(topic, on_delivery=partial(report, position), **record)
                except KafkaException as error:
                    if error.args[0].name() not in _KAFKA_REFUSALS:
                        raise
                    outcomes[position] = error.args[0]
            producer.flush(max(0.001, deadline - time.monotonic()))
        # SystemError wraps a fatal error that comes in the same poll as a delivery report.
        except (KafkaException, BufferError, SystemError) as error:
            self.disconnect()  # after a fatal error, an idempotent producer refuses everything for good
            raise self._outage(error.__cause__ or error) from error
        return outcomes

    def _outage(self, error: Any) -> DeliveryError:
        """A timeout has no cause of its own, but the callback hears one, such as a refused password."""
        if self.settings.kafka != self.config:  # the local Kafka has moved
            self.disconnect()
        if error is None or (not isinstance(error, Exception) and error.name() == "_MSG_TIMED_OUT"):
            error = self.last_trouble or "timed out"
        return DeliveryError(
            f"Kafka at {self.config['bootstrap.servers']} did not acknowledge ({error})",
            brief=self._producer is None,
        )

    def _note_trouble(self, error: Any) -> None:
        if error.name() != "_ALL_BROKERS_DOWN":  # which follows its own cause
            self.last_trouble = error.str()
