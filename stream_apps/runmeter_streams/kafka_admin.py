"""Topics, and how far a consumer group has got through them."""

import re
from typing import Any

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from confluent_kafka.cimpl import NewTopic

from runmeter.settings import SettingError, Settings
from runmeter_schemas import topics
from runmeter_sources.raw import TRANSLATORS

Partition = tuple[str, int]

TIMEOUT_S = 10
CONSUMED = r"^runmeter\.(events|refused|raw\..+)$"
EVENT_PARTITIONS = 12
RETENTION_DAYS = 14


class KafkaAdmin:
    """Methods raise KafkaException when the cluster does not answer."""

    def __init__(self, settings: Settings) -> None:
        try:
            self.client = AdminClient({"log_level": 0, **(settings.kafka or {})})
        except KafkaException as error:
            raise SettingError(f"RUNMETER_KAFKA_*: {error.args[0].str()}") from error

    def create_missing_topics(self) -> None:
        cluster = self.client.list_topics(timeout=TIMEOUT_S)
        replicas = min(3, len(cluster.brokers))
        config = {
            "retention.ms": str(RETENTION_DAYS * 86_400_000),
            "min.insync.replicas": str(max(1, replicas - 1)),
            # The broker times arrival: a job host's clock may be wrong, and a replay must not change it.
            "message.timestamp.type": "LogAppendTime",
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

    def end_offsets(self) -> dict[Partition, int]:
        """Of each partition that the workers consume and that holds any message."""
        cluster = self.client.list_topics(timeout=TIMEOUT_S)
        partitions = [
            TopicPartition(name, number)
            for name, topic in cluster.topics.items()
            if re.match(CONSUMED, name)
            for number in topic.partitions
        ]
        starts, ends = (
            self._offsets(partitions, spec) for spec in (OffsetSpec.earliest(), OffsetSpec.latest())
        )
        return {partition: end for partition, end in ends.items() if end > starts[partition]}

    def committed_offsets(self, group: str) -> dict[Partition, int]:
        asked = self.client.list_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(group)], request_timeout=TIMEOUT_S
        )
        return {(one.topic, one.partition): one.offset for one in asked[group].result().topic_partitions}

    def _offsets(self, partitions: list[TopicPartition], spec: OffsetSpec) -> dict[Partition, int]:
        asked = self.client.list_offsets(dict.fromkeys(partitions, spec), request_timeout=TIMEOUT_S)
        return {(one.topic, one.partition): answer.result().offset for one, answer in asked.items()}
