"""What Kafka does now and then: new topics, restarts, lost data. On a real broker of these tests' own."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import NewTopic

from runmeter_common.senders import DeliveryError, KafkaSender, KeyedMessage
from runmeter_common.settings import Settings
from runmeter_schemas import topics
from runmeter_schemas.codec import encode
from runmeter_schemas.events import Message, RunHeader
from runmeter_server.doctor.kafka import check_kafka
from runmeter_server.gateway.forwarder import Forwarder
from runmeter_streams.decode.decoder import decode
from runmeter_streams.kafka_admin import EVENT_PARTITIONS, KafkaAdmin
from runmeter_streams.write.store import store
from runmeter_warehouse.connection import Warehouse
from tests.faults.rig import Broker
from tests.support.samples import a_run
from tests.support.server import eventually
from tests.support.store import inputs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("broker") / "kafka")
    broker.start()
    yield broker
    broker.stop()


@pytest.fixture
def settings(broker):
    return Settings({"KAFKA": broker.address})


@pytest.fixture
def admin(settings):
    return KafkaAdmin(settings, timeout=90)


def delete_topics(admin):
    def ours():
        return [name for name in admin.cluster().topics if name.startswith("runmeter.")]

    if names := ours():
        for deletion in admin.client.delete_topics(names).values():
            deletion.result()
    eventually(ours, [])


@pytest.fixture
def empty_topics(admin):
    delete_topics(admin)
    admin.create_missing_topics()


def test_topics_can_be_asked_about_as_soon_as_they_are_made(admin, settings, unique):
    for _ in range(4):
        delete_topics(admin)
        other = KafkaAdmin(settings, timeout=90)
        with ThreadPoolExecutor() as pool:
            making = pool.submit(admin.create_missing_topics)
            while not making.done():
                assert other.end_offsets() == {}
            making.result()
        assert len(other.cluster().topics[topics.EVENTS].partitions) == EVENT_PARTITIONS
        assert other.topic_config(topics.EVENTS)["message.timestamp.type"].value == "LogAppendTime"
        assert other.lag(unique)[topics.EVENTS, EVENT_PARTITIONS - 1] == 0
        assert not other.has_members(unique)


def test_answers_stay_right_while_the_broker_restarts(broker, admin, settings, unique, empty_topics):
    KafkaSender(settings, 90).publish(topics.EVENTS, [{"value": b"{}", "partition": 0}] * 5)
    consumer = Consumer({"bootstrap.servers": broker.address, "group.id": unique})
    admin.committed_offsets(unique)  # once this answers, the group has a coordinator
    consumer.commit(offsets=[TopicPartition(topics.EVENTS, 0, 2)], asynchronous=False)
    consumer.close()

    def ask_until_done(question, expected):
        while not restarting.done():
            assert question() == expected
        assert question() == expected

    with ThreadPoolExecutor(4) as pool:
        restarting = pool.submit(lambda: (broker.stop(), broker.start()))
        questions = [
            (admin.end_offsets, {(topics.EVENTS, 0): 5}),
            (lambda: sum(admin.lag(unique).values()), 3),
            (lambda: admin.has_members(unique), False),
        ]
        for task in [restarting, *(pool.submit(ask_until_done, *one) for one in questions)]:
            task.result()


def test_a_sender_recovers_from_the_fatal_error_of_a_broker_that_lost_data(
    broker, admin, settings, empty_topics
):
    sender, one = KafkaSender(settings, 90), [{"value": b"{}", "partition": 0}]
    folder = broker.folder / "data" / f"{topics.EVENTS}-0"
    sender.publish(topics.EVENTS, one)
    [log] = folder.glob("*.log")
    size = log.stat().st_size
    sender.publish(topics.EVENTS, one)
    broker.kill()
    os.truncate(log, size)  # as when a replica that was behind becomes the leader
    broker.start()

    with pytest.raises(DeliveryError, match="sequence"):
        sender.publish(topics.EVENTS, one)
    sender.publish(topics.EVENTS, one)
    assert admin.end_offsets() == {(topics.EVENTS, 0): 2}


def test_a_record_that_a_topic_refuses_costs_only_itself(admin, settings):
    delete_topics(admin)
    small = NewTopic(topics.EVENTS, 1, 1, config={"max.message.bytes": "5000"})
    admin.client.create_topics([small])[topics.EVENTS].result()
    admin.create_missing_topics()
    sender = KafkaSender(settings, 90)

    sizes = [2000] * 5 + [6000, 2000, 2_000_000, 2000]
    refused = sender.publish(topics.EVENTS, [{"value": os.urandom(size)} for size in sizes])
    assert {position: "too large" in cause for position, cause in refused.items()} == {5: True, 7: True}
    assert admin.end_offsets() == {(topics.EVENTS, 0): 7}

    message = a_run("refused")
    message.events[0].message = os.urandom(9000).hex()
    [reason] = sender.send([KeyedMessage("refused", encode(message))])
    assert reason.startswith("refused by Kafka")
    assert admin.end_offsets()[topics.DEAD_LETTERS, 0] == 1
    assert admin.end_offsets()[topics.EVENTS, 0] > 7


def test_a_worker_says_when_kafka_deleted_messages_before_they_were_read(
    broker, admin, settings, launch, unique, empty_topics
):
    KafkaSender(settings, 90).publish(topics.EVENTS, [{"value": b"{}", "partition": 0}] * 5)
    admin.committed_offsets(unique)  # once this answers, the group has a coordinator
    with closing(Consumer({"bootstrap.servers": broker.address, "group.id": unique})) as consumer:
        consumer.commit(offsets=[TopicPartition(topics.EVENTS, 0, 1)], asynchronous=False)
    for deletion in admin.client.delete_records([TopicPartition(topics.EVENTS, 0, 3)]).values():
        deletion.result()

    unusual = {"KAFKA_GROUP_PROTOCOL": "consumer", "KAFKA_MESSAGE_MAX_BYTES": 2_000_000}
    server = launch("up", KAFKA=broker.address, KAFKA_GROUP_ID=unique, **unusual)
    server.expect("SELECT count() FROM dead_letters", [(2,)])
    server.wait_for_output(f"{topics.EVENTS} [0]: offset reset (at offset 1")


def test_a_gateway_does_not_wait_for_a_silent_store(admin, settings, clickhouse_front, empty_topics):
    message = Message(RunHeader("zoned", timezone="Europe/Paris"), a_run("zoned").events)
    with closing(Warehouse(settings.override(CLICKHOUSE=clickhouse_front.url))) as warehouse:
        clickhouse_front.process.send_signal(signal.SIGSTOP)
        try:
            Forwarder(settings, warehouse, partial(store, warehouse=warehouse))(decode(inputs([message])))
        finally:
            clickhouse_front.process.send_signal(signal.SIGCONT)
    assert list(admin.end_offsets().values()) == [1]


def test_doctor_names_what_is_wrong_with_a_topic_that_someone_else_made(admin, settings):
    delete_topics(admin)
    config = {"max.message.bytes": "950000", "unclean.leader.election.enable": "true", "retention.ms": "1000"}
    admin.client.create_topics([NewTopic(topics.EVENTS, 1, 1, config=config)])[topics.EVENTS].result()
    eventually(lambda: topics.EVENTS in admin.cluster().topics)
    admin.create_missing_topics()

    def verdicts():
        return [(one.status, one.detail.split()[1]) for one in check_kafka(settings) if one.check == "topics"]

    eventually(
        verdicts, [("problem", "refuses"), ("warning", "has"), ("warning", "may"), ("warning", "keeps")]
    )
