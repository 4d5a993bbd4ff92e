"""The worker's loop: consume a batch, decode it, store it, and only then commit."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache, partial
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from runmeter.api import ServerError
from runmeter.settings import Settings
from runmeter_schemas import topics
from runmeter_schemas.arrival import Arrival
from runmeter_streams.decode import Batch, decode
from runmeter_streams.framing import Unframer
from runmeter_streams.inputs import BATCH_BYTES, Inputs, configured_timezone
from runmeter_streams.kafka_admin import CONSUMED, Partition
from runmeter_streams.store import store
from runmeter_warehouse.connection import Warehouse, WarehouseError

log = logging.getLogger(__name__)

Offsets = dict[Partition, int]
T = TypeVar("T")
OUTAGES = (WarehouseError, ServerError)

PACE_S = 0.25  # between batches that are not full: each write makes parts that ClickHouse must merge
DEFAULTS = {
    "session.timeout.ms": 10_000,  # how long a killed worker's partitions wait
    "topic.metadata.refresh.interval.ms": 30_000,
    "queued.max.messages.kbytes": 4 * BATCH_BYTES // 1024,
    "queued.min.messages": 200_000,
    "fetch.max.bytes": 2**20,  # compressed, so it may be many times this in memory
    "fetch.queue.backoff.ms": 10,
    "log_level": 0,
}
GUARANTEES = {"enable.auto.commit": False, "auto.offset.reset": "earliest"}


class Ingest:
    def __init__(self, settings: Settings, warehouse: Warehouse, group: str) -> None:
        self.settings = settings
        self.warehouse = warehouse
        self.unframer = Unframer(settings)
        self.stopping = threading.Event()
        self.owns_first_partition = False  # true of one worker in a group
        self.on_revoke: Callable[[], None] = lambda: None
        self.committed: Offsets = {}
        self.next_partial_batch = 0.0
        self.consumer = Consumer({**DEFAULTS, **(settings.kafka or {}), **GUARANTEES, "group.id": group})

    def run(self) -> None:
        """Until `stopping` is set. One batch is consumed and decoded while the one before it is written."""
        self.consumer.subscribe([CONSUMED], on_revoke=self._revoked)
        # An outage gets this far only when stopping. That batch and all after it stay uncommitted.
        with closing(self.consumer), suppress(*OUTAGES), ThreadPoolExecutor(1, "writer") as writer:
            writing: Future[Offsets] = writer.submit(dict)
            while not self.stopping.is_set():
                inputs = self._persevere("read a schema", partial(self.unframer.unframe, self._consume()))
                reached = self._positions()
                batch = decode(inputs) if inputs.payloads else None
                if batch or writing.done():
                    self._commit(writing.result())
                    writing = writer.submit(self._write, batch, reached)
            self._commit(writing.result())

    def _revoked(self, *_: object) -> None:
        self.owns_first_partition = False
        self.on_revoke()

    def _positions(self) -> Offsets:
        """Unlike the messages' own offsets, these also pass the markers that transactions leave."""
        assigned = self.consumer.position(self.consumer.assignment())
        self.owns_first_partition = any((one.topic, one.partition) == (topics.EVENTS, 0) for one in assigned)
        return {(one.topic, one.partition): one.offset for one in assigned if one.offset >= 0}

    def _consume(self) -> Inputs:
        messages = self._fetch(1, PACE_S)
        payloads = [message.value() or b"" for message in messages]
        size = _size(payloads)
        while messages and size < BATCH_BYTES:
            # With no timeout this takes only what is already fetched, which is bounded in bytes.
            room = (BATCH_BYTES - size) * len(messages) // size
            if more := self._fetch(min(room + 1, 4 * len(messages), 10_000), 0):
                values = [message.value() or b"" for message in more]
                messages += more
                payloads += values
                size += _size(values)
            elif time.monotonic() < self.next_partial_batch:
                time.sleep(0.01)
            else:
                self.next_partial_batch = time.monotonic() + PACE_S
                break
        return self._inputs(messages, payloads)

    def _fetch(self, count: int, timeout: float) -> list[Any]:
        fetched = self.consumer.consume(count, timeout)
        return [message for message in fetched if not (error := message.error()) or _report(error)]

    def _inputs(self, messages: list[Any], payloads: list[bytes]) -> Inputs:
        sources = [_source(message.topic()) for message in messages]
        received_at = [max(message.timestamp()[1], 0) * 1000 for message in messages]

        def arrival(index: int) -> Arrival:
            message = messages[index]
            origin = f"{message.topic()}, partition {message.partition()}, offset {message.offset()}"
            # With the time, offsets that restart in a topic made anew are not taken for repeats.
            key = f"{origin}, {received_at[index]}"
            timezone = configured_timezone(self.settings, sources[index])
            return Arrival(origin, key, received_at[index], timezone, message.offset())

        return Inputs(payloads, sources, received_at, arrival)

    def _write(self, batch: Batch | None, reached: Offsets) -> Offsets:
        if batch:
            self._persevere("write to ClickHouse", partial(store, batch, self.warehouse))
        return reached

    def _persevere(self, aim: str, action: Callable[[], T]) -> T:
        pause = 0.25
        while True:
            try:
                return action()
            except OUTAGES as error:
                self.owns_first_partition = False  # the group may move on while this waits
                log.warning("could not %s, and will try again in %.1f s: %s", aim, pause, error)
                if self.stopping.wait(pause):
                    raise
                pause = min(2 * pause, 10)

    def _commit(self, stored: Offsets) -> None:
        # Not for a partition that has moved: its new owner may be further on.
        stored = {partition: stored[partition] for partition in stored.keys() & self._positions().keys()}
        if not stored or stored == self.committed:
            return
        try:
            offsets = [TopicPartition(*partition, offset) for partition, offset in stored.items()]
            self.consumer.commit(offsets=offsets, asynchronous=False)
            self.committed = stored
        except KafkaException as error:  # whoever consumes these again changes nothing
            log.warning("could not commit offsets: %s", error)


def _size(payloads: list[bytes]) -> int:
    """Avro holds about three times the events of JSON in a byte, and even an empty message takes memory."""
    return sum([50 + len(payload) * (1 if payload[:1] == b"{" else 3) for payload in payloads])


@cache
def _source(topic: str) -> str:
    return topic.removeprefix(topics.RAW_PREFIX).removeprefix("runmeter.")


def _report(error: KafkaError) -> bool:
    if error.fatal():
        raise KafkaException(error)
    log.warning("Kafka: %s", error.str())
    return False
