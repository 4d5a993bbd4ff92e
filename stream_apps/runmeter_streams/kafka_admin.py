"""Topics, and how far a consumer group has got through them."""

import logging
import re
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ClusterMetadata,
    ConfigEntry,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

from runmeter_common.senders import kafka_client
from runmeter_common.settings import Settings
from runmeter_schemas import topics
from runmeter_sources.registry import SOURCES

log = logging.getLogger(__name__)

Partition = tuple[str, int]
TimeLeft = Callable[[], float]  # the seconds that the next request may take
T = TypeVar("T")

TIMEOUT_S = 10
CONSUMED = r"^runmeter\.(events|refused|raw\..+)$"
EVENT_PARTITIONS = 12
RETENTION_DAYS = 14
_DAY_MS = 86_400_000
_WANTED = {topics.EVENTS: EVENT_PARTITIONS, topics.DEAD_LETTERS: 1, topics.RUNS: 3} | {
    topics.RAW_PREFIX + source: 3 for source in SOURCES
}
# The broker times arrival: a job host's clock may be wrong, and a replay must not change it.
_CLOCK = {"message.timestamp.type": "LogAppendTime"}
# Said while a topic is new, or a leader, coordinator or controller moves. librdkafka does not retry these.
RETRIABLE_ERRORS = {
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.REPLICA_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.KAFKA_STORAGE_ERROR,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
    KafkaError.NOT_CONTROLLER,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._NOENT,
    KafkaError._WAIT_COORD,
    KafkaError._TRANSPORT,
    KafkaError._TIMED_OUT,
    KafkaError._DESTROY_BROKER,
}
_PAUSE_S = 0.1


class KafkaAdmin:
    """Methods retry RETRIABLE_ERRORS, and raise KafkaException when there is no answer within `timeout`."""

    def __init__(self, settings: Settings, timeout: float = TIMEOUT_S) -> None:
        self.timeout = timeout
        self.config: dict[str, Any] = {"log_level": 0, **(settings.kafka or {})}
        self.errors: dict[int, KafkaError] = {}
        errors = self.errors  # a callback that held `self` would keep the client alive for ever
        note: dict[str, Any] = {"error_cb": lambda error: errors.update({error.code(): error})}
        self.client = kafka_client(AdminClient, {**self.config, **note})

    def cluster(self) -> ClusterMetadata:
        return self._retrying(self._cluster)

    def create_missing_topics(self) -> None:
        """Returns once each partition's leader answers, unless an old one is offline: the rest can work."""
        created = self._retrying(self._create_missing)
        try:
            self._retrying(self._ask_leaders)
        except KafkaException as error:
            if created:
                raise
            log.warning("some partitions cannot be used yet: %s", error)
        for name in _WANTED:
            try:
                self._retrying(partial(self._use_broker_clock, name))
            except KafkaException as error:
                log.warning("could not check that %s is timed by the broker: %s", name, error)

    def topic_config(self, name: str) -> dict[str, Any]:
        return self._retrying(partial(self._topic_config, name))

    def end_offsets(self) -> dict[Partition, int]:
        """Of each partition that the workers consume and that holds any message."""
        return {at: end for at, (start, end) in self._retrying(self._spans).items() if end > start}

    def committed_offsets(self, group: str) -> dict[Partition, int]:
        return self._retrying(partial(self._committed, group))

    def lag(self, group: str) -> dict[Partition, int]:
        committed, spans = self._retrying(lambda left: (self._committed(group, left), self._spans(left)))
        return {at: max(0, end - max(start, committed.get(at, 0))) for at, (start, end) in spans.items()}

    def has_members(self, group: str) -> bool:
        return self._retrying(partial(self._has_members, group))

    def _retrying(self, ask: Callable[[TimeLeft], T]) -> T:
        """Without stamina, which a job host that runs `runmeter doctor` does not have."""
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                return ask(lambda: min(max(deadline - time.monotonic(), _PAUSE_S), TIMEOUT_S))
            except KafkaException as error:
                if error.args[0].code() not in RETRIABLE_ERRORS or time.monotonic() + _PAUSE_S > deadline:
                    raise
            time.sleep(_PAUSE_S)

    def _cluster(self, left: TimeLeft) -> ClusterMetadata:
        try:
            cluster: ClusterMetadata = self.client.list_topics(timeout=left())
        except KafkaException as error:
            # Only the callback hears the cause, such as a refused password or certificate.
            self.client.poll(0)
            self.errors.pop(KafkaError._ALL_BROKERS_DOWN, None)
            raise KafkaException(next(iter(self.errors.values()), error.args[0])) from error
        finally:
            self.client.poll(0)
            self.errors.clear()
        return cluster

    def _create_missing(self, left: TimeLeft) -> list[str]:
        cluster = self._cluster(left)
        replicas = min(3, len(cluster.brokers))
        config = {
            "retention.ms": str(RETENTION_DAYS * _DAY_MS),
            "segment.ms": str(_DAY_MS),  # only a whole segment can expire
            "cleanup.policy": "delete",
            "min.insync.replicas": str(max(1, replicas - 1)),
            **_CLOCK,
        }
        missing = [name for name in _WANTED if name not in cluster.topics]
        new = [NewTopic(name, _WANTED[name], replicas, config=config) for name in missing]
        for creation in self.client.create_topics(new, request_timeout=left()).values() if new else ():
            try:
                _answer(creation, left)
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise
        return missing

    def _ask_leaders(self, left: TimeLeft) -> None:
        self._offsets(_led_partitions(self._cluster(left), list(_WANTED)), OffsetSpec.latest(), left)

    def _topic_config(self, name: str, left: TimeLeft) -> dict[str, Any]:
        resource = ConfigResource(ResourceType.TOPIC, name)
        return dict(_answer(self.client.describe_configs([resource], request_timeout=left())[resource], left))

    def _use_broker_clock(self, name: str, left: TimeLeft) -> None:
        """A broker makes a topic with its own defaults when a job publishes before the first start."""
        [(setting, value)] = _CLOCK.items()
        if self._topic_config(name, left)[setting].is_default:
            entry = ConfigEntry(setting, value, incremental_operation=AlterConfigOpType.SET)
            resource = ConfigResource(ResourceType.TOPIC, name, incremental_configs=[entry])
            _answer(self.client.incremental_alter_configs([resource], request_timeout=left())[resource], left)

    def _committed(self, group: str, left: TimeLeft) -> dict[Partition, int]:
        """Asked by a consumer that never joins: an admin client hangs or crashes when a coordinator moves."""
        partitions = self._consumed_partitions(left)
        asking: dict[str, Any] = {"group.id": group, "enable.auto.commit": False}
        with closing(Consumer({**self.config, **asking})) as consumer:
            answers = consumer.committed(partitions, left())
        if error := next((answer.error for answer in answers if answer.error), None):
            raise KafkaException(error)
        return {(answer.topic, answer.partition): answer.offset for answer in answers if answer.offset >= 0}

    def _has_members(self, group: str, left: TimeLeft) -> bool:
        self._committed(group, left)  # until its coordinator has loaded it, a group is in no broker's list
        listing = _answer(self.client.list_consumer_groups(request_timeout=left()), left)
        states = [listed.state.name for listed in listing.valid if listed.group_id == group]
        if not states and listing.errors:  # the broker that holds this group may be one that failed
            raise KafkaException(listing.errors[0])
        return bool(set(states) - {"EMPTY", "DEAD"})

    def _consumed_partitions(self, left: TimeLeft) -> list[TopicPartition]:
        cluster = self._cluster(left)
        return _led_partitions(cluster, [name for name in cluster.topics if re.match(CONSUMED, name)])

    def _spans(self, left: TimeLeft) -> dict[Partition, tuple[int, int]]:
        partitions = self._consumed_partitions(left)
        starts = self._offsets(partitions, OffsetSpec.earliest(), left)
        ends = self._offsets(partitions, OffsetSpec.latest(), left)
        return {at: (starts[at], end) for at, end in ends.items()}

    def _offsets(self, asked: list[TopicPartition], spec: OffsetSpec, left: TimeLeft) -> dict[Partition, int]:
        answers = self.client.list_offsets(dict.fromkeys(asked, spec), request_timeout=left())
        offsets = {(at.topic, at.partition): _answer(answer, left).offset for at, answer in answers.items()}
        if any(offset < 0 for offset in offsets.values()):  # how librdkafka reports a request that failed
            raise KafkaException(KafkaError(KafkaError._TRANSPORT, "a partition's leader did not answer"))
        return offsets


def _led_partitions(cluster: ClusterMetadata, names: list[str]) -> list[TopicPartition]:
    """All of these topics' partitions. Leaving out one with no leader would pass for its being empty."""
    for name in names:
        partitions = cluster.topics[name].partitions if name in cluster.topics else {}
        if not partitions or any(partition.leader < 0 for partition in partitions.values()):
            raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE, f"{name} has no leader"))
    return [TopicPartition(name, number) for name in names for number in cluster.topics[name].partitions]


def _answer(future: Future[Any], left: TimeLeft) -> Any:
    """A request that meets a broker's restart may never be answered."""
    try:
        return future.result(left() + 1)
    except TimeoutError:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT)) from None
