"""Sending straight to Kafka."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

import msgspec

from runmeter_common import http_client
from runmeter_common.halving import isolate
from runmeter_common.schema_registry import SchemaRegistry
from runmeter_common.senders.base import DeliveryError, KeyedMessage, Reason, Sender
from runmeter_common.settings import LOCAL_KAFKA, SettingError, Settings
from runmeter_schemas import topics
from runmeter_schemas.events import DeadLetter
from runmeter_schemas.limits import MAX_MESSAGE_BYTES

T = TypeVar("T")

_PERMANENT_ERRORS = ("MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE", "INVALID_RECORD")


def kafka_client(kind: Callable[[dict[str, Any]], T], config: dict[str, Any]) -> T:
    """A producer, consumer or admin client. Raises SettingError if librdkafka refuses the settings."""
    from confluent_kafka import KafkaException

    if config.get("bootstrap.servers") == LOCAL_KAFKA:
        raise SettingError("this home has no local Kafka yet: `runmeter up --kafka local` starts one")
    try:
        return kind(config)
    except KafkaException as error:
        raise SettingError(f"RUNMETER_KAFKA_*: {error.args[0].str()}") from error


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

    def _deliver(
        self, messages: Sequence[KeyedMessage], deadline: float
    ) -> tuple[list[Reason], dict[int, str]]:
        fitting = [at for at, message in enumerate(messages) if len(message.payload) <= MAX_MESSAGE_BYTES]
        records = [
            {"key": messages[at].run_id, "value": self._framed(messages[at].payload, deadline)}
            for at in fitting
        ]
        refused = {
            fitting[at]: cause for at, cause in self._publish(topics.EVENTS, records, deadline).items()
        }
        oversized = sorted(set(range(len(messages))).difference(fitting))
        limit = f"the message is over the limit of {MAX_MESSAGE_BYTES:,} bytes"
        return [], dict.fromkeys(oversized, limit) | refused

    def _deliver_dead_letters(self, letters: Sequence[DeadLetter], deadline: float) -> dict[int, str]:
        return self._publish(
            topics.DEAD_LETTERS, [{"value": msgspec.msgpack.encode(letter)} for letter in letters], deadline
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
            outage = next((error for error in errors if error.name() not in _PERMANENT_ERRORS), None)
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
                    if error.args[0].name() not in _PERMANENT_ERRORS:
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
