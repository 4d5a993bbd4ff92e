"""Topics, and how far a consumer group has got through them."""

import logging
import re
from concurrent.futures import Future
from contextlib import closing
from typing import Any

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

from runmeter.settings import SettingError, Settings
from runmeter_schemas import topics
from runmeter_sources.raw import TRANSLATORS

log = logging.getLogger(__name__)

Partition = tuple[str, int]

TIMEOUT_S = 10
CONSUMED = r"^runmeter\.(events|refused|raw\..+)$"
EVENT_PARTITIONS = 12
RETENTION_DAYS = 14
_DAY_MS = 86_400_000
# The broker times arrival: a job host's clock may be wrong, and a replay must not change it.
_CLOCK = {"message.timestamp.type": "LogAppendTime"}


class KafkaAdmin:
    """Methods raise KafkaException when the cluster does not answer."""

    def __init__(self, settings: Settings, timeout: float = TIMEOUT_S) -> None:
        self.timeout = timeout
        self.config = settings.kafka or {}
        self.troubles: dict[int, KafkaError] = {}
        troubles = self.troubles  # a callback that held `self` would keep the client alive for ever
        note: dict[str, Any] = {"error_cb": lambda error: troubles.update({error.code(): error})}
        try:
            self.client = AdminClient({"log_level": 0, **self.config, **note})
        except KafkaException as error:
            raise SettingError(f"RUNMETER_KAFKA_*: {error.args[0].str()}") from error

    def cluster(self) -> ClusterMetadata:
        try:
            cluster: ClusterMetadata = self.client.list_topics(timeout=self.timeout)
        except KafkaException as error:
            # Only the callback hears the cause, such as a refused password or certificate.
            self.client.poll(0)
            self.troubles.pop(KafkaError._ALL_BROKERS_DOWN, None)
            raise KafkaException(next(iter(self.troubles.values()), error.args[0])) from error
        finally:
            self.client.poll(0)
            self.troubles.clear()
        return cluster

    def create_missing_topics(self) -> None:
        cluster = self.cluster()
        replicas = min(3, len(cluster.brokers))
        config = {
            "retention.ms": str(RETENTION_DAYS * _DAY_MS),
            "segment.ms": str(_DAY_MS),  # only a whole segment can expire
            "cleanup.policy": "delete",
            "min.insync.replicas": str(max(1, replicas - 1)),
            **_CLOCK,
        }
        wanted = {topics.EVENTS: EVENT_PARTITIONS, topics.REFUSED: 1, topics.RUNS: 3}
        wanted |= {topics.RAW_PREFIX + source: 3 for source in TRANSLATORS}
        missing = [
            NewTopic(name, count, replicas, config=config)
            for name, count in wanted.items()
            if name not in cluster.topics
        ]
        for creation in self.client.create_topics(missing, request_timeout=30).values() if missing else ():
            error: Any = creation.exception()
            if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise error
        for name in wanted.keys() & cluster.topics.keys():
            self._use_broker_clock(name)

    def topic_config(self, name: str) -> dict[str, Any]:
        resource = ConfigResource(ResourceType.TOPIC, name)
        return dict(
            self._wait(self.client.describe_configs([resource], request_timeout=self.timeout)[resource])
        )

    def end_offsets(self) -> dict[Partition, int]:
        """Of each partition that the workers consume and that holds any message."""
        return {partition: end for partition, (start, end) in self._spans().items() if end > start}

    def committed_offsets(self, group: str) -> dict[Partition, int]:
        """Asked by a consumer that never joins: an admin client hangs or crashes when a coordinator moves."""
        asking: dict[str, Any] = {"group.id": group, "enable.auto.commit": False}
        with closing(Consumer({"log_level": 0, **self.config, **asking})) as consumer:
            answers = consumer.committed(self._partitions(), self.timeout)
        if error := next((one.error for one in answers if one.error), None):
            raise KafkaException(error)
        return {(one.topic, one.partition): one.offset for one in answers if one.offset >= 0}

    def lag(self, group: str) -> dict[Partition, int]:
        committed = self.committed_offsets(group)
        return {
            partition: max(0, end - max(start, committed.get(partition, 0)))
            for partition, (start, end) in self._spans().items()
        }

    def has_members(self, group: str) -> bool:
        """From the list of all groups, which needs no coordinator."""
        groups = self._wait(self.client.list_consumer_groups(request_timeout=self.timeout)).valid
        return any(one.group_id == group and one.state.name not in ("EMPTY", "DEAD") for one in groups)

    def _wait(self, answer: Future[Any]) -> Any:
        """A request that meets a broker's restart may never be answered."""
        try:
            return answer.result(self.timeout + 1)
        except TimeoutError:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT)) from None

    def _use_broker_clock(self, name: str) -> None:
        """A broker makes a topic with its own defaults when a job publishes before the first start."""
        [(setting, value)] = _CLOCK.items()
        try:
            if self.topic_config(name)[setting].is_default:
                entry = ConfigEntry(setting, value, incremental_operation=AlterConfigOpType.SET)
                resource = ConfigResource(ResourceType.TOPIC, name, incremental_configs=[entry])
                self._wait(
                    self.client.incremental_alter_configs([resource], request_timeout=self.timeout)[resource]
                )
        except KafkaException as error:
            log.warning("could not check that %s has %s=%s: %s", name, setting, value, error)

    def _partitions(self) -> list[TopicPartition]:
        return [
            TopicPartition(name, number)
            for name, topic in self.cluster().topics.items()
            if re.match(CONSUMED, name)
            for number in topic.partitions
        ]

    def _spans(self) -> dict[Partition, tuple[int, int]]:
        partitions = self._partitions()
        starts, ends = (
            self._offsets(partitions, spec) for spec in (OffsetSpec.earliest(), OffsetSpec.latest())
        )
        return {partition: (starts[partition], end) for partition, end in ends.items()}

    def _offsets(self, partitions: list[TopicPartition], spec: OffsetSpec) -> dict[Partition, int]:
        asked = self.client.list_offsets(dict.fromkeys(partitions, spec), request_timeout=self.timeout)
        return {(one.topic, one.partition): self._wait(answer).offset for one, answer in asked.items()}
