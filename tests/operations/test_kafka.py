"""What Kafka does now and then: new topics and restarts. On a real broker that is these tests' alone."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Consumer, TopicPartition

from runmeter.settings import Settings
from runmeter.transport import KafkaSender
from runmeter_schemas import topics
from runmeter_streams.kafka_admin import EVENT_PARTITIONS, KafkaAdmin
from tests.faults.rig import Broker
from tests.support.server import eventually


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


def test_answers_stay_right_while_the_broker_restarts(broker, admin, settings, unique):
    delete_topics(admin)
    admin.create_missing_topics()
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
