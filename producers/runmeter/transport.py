"""Hand messages to Kafka or the server, and return only once they are durably accepted."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec

from runmeter import api
from runmeter.registry import SchemaRegistry
from runmeter.settings import SettingError, Settings
from runmeter_schemas import topics
from runmeter_schemas.codec import FRAMES_TYPE, join_frames
from runmeter_schemas.events import Refusal
from runmeter_schemas.limits import MAX_MESSAGE_BYTES
from runmeter_schemas.masking import mask, mask_bytes

Client = TypeVar("Client")


class DeliveryError(Exception):
    """Not everything was acknowledged. Sending it all again is safe."""


class Parcel(NamedTuple):
    """An encoded message and the id of its run."""

    run_id: str
    payload: bytes


class Sender(Protocol):
    def send(self, parcels: Sequence[Parcel]) -> list[str]:
        """Deliver up to MAX_REQUEST_BYTES. Returns why anything went to `dead_letters`, where known."""

    def send_refusals(self, refusals: Sequence[Refusal]) -> None:
        """Deliver input that was refused on this host to `dead_letters`."""


def connect(settings: Settings, timeout: float = 30) -> Sender:
    return KafkaSender(settings, timeout) if settings.kafka else HttpSender(settings, timeout)


def kafka_client(kind: Callable[[dict[str, Any]], Client], config: dict[str, Any]) -> Client:
    from confluent_kafka import KafkaException

    try:
        return kind(config)
    except KafkaException as error:
        raise SettingError(f"RUNMETER_KAFKA_*: {error.args[0].str()}") from error


def fit_to_keep(refusal: Refusal) -> Refusal:
    """A refusal as it may be sent and stored: masked, and no larger than a message."""
    payload = mask_bytes(refusal.payload[:MAX_MESSAGE_BYTES])
    return Refusal(mask(refusal.origin[:2000]), mask(refusal.reason[:2000]), payload, refusal.source)


class HttpSender:
    def __init__(self, settings: Settings, timeout: float) -> None:
        self.settings = settings
        self.timeout = timeout

    def send(self, parcels: Sequence[Parcel]) -> list[str]:
        answer = self._post("/api/v1/events", join_frames(parcel.payload for parcel in parcels), FRAMES_TYPE)
        return [refused["reason"] for refused in answer["refused"]]

    def send_refusals(self, refusals: Sequence[Refusal]) -> None:
        body = msgspec.json.encode([fit_to_keep(refusal) for refusal in refusals])
        self._post("/api/v1/refused", body, "application/json")

    def _post(self, path: str, body: bytes, content_type: str) -> Any:
        try:
            return api.request(
                self.settings, "send", path, body=body, content_type=content_type, timeout=self.timeout
            )
        except api.ServerError as error:
            raise DeliveryError(str(error)) from error


class KafkaSender:
    """Not usable after a fork: make another in the child, and keep this one referenced."""

    def __init__(self, settings: Settings, timeout: float) -> None:
        self.settings = settings
        self.timeout = timeout
        self.registry = SchemaRegistry.of(settings)
        self.last_trouble = ""
        self._open()

    def _open(self) -> None:
        from confluent_kafka import Producer

        self.broken = False
        defaults = {"compression.type": "zstd", "linger.ms": 2, "log_level": 0}
        guarantees = {
            "acks": "all",
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "message.timeout.ms": int(self.timeout * 1000),
            "error_cb": self._note_trouble,
        }
        self.producer = kafka_client(Producer, {**defaults, **(self.settings.kafka or {}), **guarantees})

    def send(self, parcels: Sequence[Parcel]) -> list[str]:
        oversized = [
            Refusal(f"run {run_id}", f"the message is over the limit of {MAX_MESSAGE_BYTES:,} bytes", payload)
            for run_id, payload in parcels
            if len(payload) > MAX_MESSAGE_BYTES
        ]
        self.send_refusals(oversized)
        fitting = [parcel for parcel in parcels if len(parcel.payload) <= MAX_MESSAGE_BYTES]
        if self.registry:
            try:
                fitting = [Parcel(run_id, self.registry.frame(payload)) for run_id, payload in fitting]
            except api.ServerError as error:
                raise DeliveryError(str(error)) from error
        self.publish(topics.EVENTS, ({"key": run_id, "value": payload} for run_id, payload in fitting))
        return [refusal.reason for refusal in oversized]

    def send_refusals(self, refusals: Sequence[Refusal]) -> None:
        self.publish(
            topics.REFUSED, ({"value": msgspec.msgpack.encode(fit_to_keep(one))} for one in refusals)
        )

    def publish(self, topic: str, records: Iterable[dict[str, Any]]) -> None:
        """Produce records (keyword arguments of `Producer.produce`) and wait for every acknowledgement."""
        from confluent_kafka import KafkaError, KafkaException

        if self.broken:
            self._open()
        failures: list[Any] = []
        try:
            for record in records:
                while len(self.producer) >= 50_000:  # librdkafka refuses more than 100,000
                    self.producer.poll(0.01)
                self.producer.produce(topic, on_delivery=lambda error, _: failures.append(error), **record)
            if self.producer.flush(self.timeout + 1):
                failures.append(KafkaError(KafkaError._MSG_TIMED_OUT))
        except (KafkaException, BufferError) as error:
            failures.insert(0, error)
            self.broken = True  # after a fatal error, an idempotent producer refuses everything for good
        if failure := next(filter(None, failures), None):
            # A timeout has no cause of its own, but the callback hears one, such as a refused password.
            timed_out = isinstance(failure, KafkaError) and failure.code() == KafkaError._MSG_TIMED_OUT
            cause = (timed_out and self.last_trouble) or failure
            raise DeliveryError(f"Kafka at {self.settings.get('KAFKA')} did not acknowledge ({cause})")
        self.last_trouble = ""

    def _note_trouble(self, error: Any) -> None:
        if error.name() != "_ALL_BROKERS_DOWN":  # which follows its own cause
            self.last_trouble = error.str()
