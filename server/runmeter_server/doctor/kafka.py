"""What `runmeter doctor` checks of Kafka. It needs only the base install."""

from collections.abc import Iterator

from confluent_kafka import KafkaError, KafkaException

from runmeter_common.diagnosis import Diagnosis
from runmeter_common.settings import SettingError, Settings
from runmeter_schemas import topics
from runmeter_streams.kafka_admin import KafkaAdmin

_WAIT_S = 5
_BATCH_BYTES = 1_000_000  # a broker's limit is on a whole batch, which librdkafka never splits again


def check_kafka(settings: Settings) -> Iterator[Diagnosis]:
    try:
        kafka = KafkaAdmin(settings, _WAIT_S)
        cluster = kafka.cluster()
    except (KafkaException, SettingError) as error:
        yield Diagnosis("Kafka", "problem", f"{settings.kafka_servers}: {error}")
        return
    yield Diagnosis("Kafka", "ok", f"{settings.kafka_servers}, with {len(cluster.brokers)} broker(s)")
    if topics.EVENTS not in cluster.topics:
        yield Diagnosis("topics", "problem", f"{topics.EVENTS} is missing: a server or worker creates it")
        return
    try:
        config = {name: entry.value for name, entry in kafka.topic_config(topics.EVENTS).items()}
    except KafkaException as error:
        if error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:  # as on a job host
            yield Diagnosis("topics", "ok", f"{topics.EVENTS} exists; this user may not read its settings")
        else:
            yield Diagnosis("topics", "warning", f"could not read the settings of {topics.EVENTS}: {error}")
        return
    partitions = cluster.topics[topics.EVENTS].partitions.values()
    replicas = min((len(partition.replicas) for partition in partitions), default=0)
    found = [Diagnosis("topics", "problem", f"{topics.EVENTS} {text}") for text in _problems(config)]
    found += [
        Diagnosis("topics", "warning", f"{topics.EVENTS} {text}")
        for text in _warnings(config, len(partitions), replicas, len(cluster.brokers))
    ]
    yield from found or [Diagnosis("topics", "ok", f"{topics.EVENTS} has {len(partitions)} partitions")]


def _problems(config: dict[str, str]) -> Iterator[str]:
    if "compact" in config["cleanup.policy"]:
        yield "is compacted, which deletes events: set cleanup.policy=delete"
    if int(config["max.message.bytes"]) < _BATCH_BYTES:
        yield f"refuses large messages: raise max.message.bytes to {_BATCH_BYTES}"
    if config["message.timestamp.type"] != "LogAppendTime":
        yield "trusts job hosts' clocks: set message.timestamp.type=LogAppendTime"


def _warnings(config: dict[str, str], partitions: int, replicas: int, brokers: int) -> Iterator[str]:
    if partitions == 1:
        yield "has one partition, so only one worker can read it"
    if replicas < min(3, brokers):
        yield f"has only {replicas} replica(s)"
    if replicas >= 3 and config.get("min.insync.replicas") == "1":
        yield "may acknowledge what only one replica has: set min.insync.replicas=2"
    if config.get("unclean.leader.election.enable") == "true":
        yield "may forget what it acknowledged: set unclean.leader.election.enable=false"
    if 0 <= int(config["retention.ms"]) < 86_400_000:
        yield "keeps events for less than a day"
