"""What `runmeter doctor` checks of Kafka. It needs only the base install."""

from collections.abc import Iterator

from confluent_kafka import KafkaException

from runmeter.settings import SettingError, Settings
from runmeter_schemas import topics
from runmeter_schemas.limits import MAX_MESSAGE_BYTES
from runmeter_streams.findings import Finding
from runmeter_streams.kafka_admin import KafkaAdmin

_WAIT_S = 5


def check_kafka(settings: Settings) -> Iterator[Finding]:
    try:
        kafka = KafkaAdmin(settings, _WAIT_S)
        cluster = kafka.cluster()
    except (KafkaException, SettingError) as error:
        yield Finding("Kafka", "problem", f"{settings.get('KAFKA')}: {error}")
        return
    yield Finding("Kafka", "ok", f"{settings.get('KAFKA')}, with {len(cluster.brokers)} broker(s)")
    if topics.EVENTS not in cluster.topics:
        yield Finding("topics", "problem", f"{topics.EVENTS} is missing: a server or worker creates it")
        return
    try:
        config = {name: entry.value for name, entry in kafka.topic_config(topics.EVENTS).items()}
    except KafkaException as error:
        yield Finding("topics", "warning", f"could not read the settings of {topics.EVENTS}: {error}")
        return
    partitions = cluster.topics[topics.EVENTS].partitions.values()
    replicas = min((len(partition.replicas) for partition in partitions), default=0)
    problems = {
        "is compacted, which deletes events: set cleanup.policy=delete": "compact"
        in config["cleanup.policy"],
        "refuses large messages: raise max.message.bytes": int(config["max.message.bytes"])
        < MAX_MESSAGE_BYTES + 1000,
        "trusts job hosts' clocks: set message.timestamp.type=LogAppendTime": config["message.timestamp.type"]
        != "LogAppendTime",
    }
    warnings = {
        f"has only {replicas} replica(s)": replicas < min(3, len(cluster.brokers)),
        "keeps events for less than a day": 0 <= int(config["retention.ms"]) < 86_400_000,
    }
    found = [
        Finding("topics", "problem", f"{topics.EVENTS} {text}") for text, seen in problems.items() if seen
    ]
    found += [
        Finding("topics", "warning", f"{topics.EVENTS} {text}") for text, seen in warnings.items() if seen
    ]
    yield from found or [Finding("topics", "ok", f"{topics.EVENTS} has {len(partitions)} partitions")]
