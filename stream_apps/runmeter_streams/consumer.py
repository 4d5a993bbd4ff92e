"""The worker's loop: consume a batch, decode it, store it, and only then commit."""

import logging
import sys
import threading
import time
from array import array
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache, partial
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from runmeter_common.http_client import ServerError
from runmeter_common.senders import kafka_client
from runmeter_common.settings import Settings
from runmeter_schemas import topics
from runmeter_schemas.arrival import Arrival
from runmeter_schemas.limits import MAX_TS
from runmeter_sources.parsing.zones import configured_timezone
from runmeter_streams.decode.batch import Batch
from runmeter_streams.decode.builder import BatchBuilder
from runmeter_streams.decode.confluent import RegistryDecoder
from runmeter_streams.decode.raw_batch import RawBatch
from runmeter_streams.kafka_admin import CONSUMED, Partition
from runmeter_streams.write.store import store
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.errors import WarehouseError

log = logging.getLogger(__name__)
# librdkafka tells only its log when Kafka deleted messages before they were read. Its other lines repeat
# the errors that `_report` gives, many times a second.
_client_log = log.getChild("client")
_client_log.addFilter(lambda record: record.getMessage().startswith("OFFSET"))

Offsets = dict[Partition, int]
T = TypeVar("T")
OUTAGES = (WarehouseError, ServerError, MemoryError)

BATCH_BYTES = 20 * 2**20  # as decoded. Memory is bounded by this, however long the backlog
BATCH_PAYLOAD_BYTES = 48 * 2**20
HANDFUL_BYTES, HANDFUL_MESSAGES = 2**20, 2000  # what is taken from Kafka's client and decoded at a time
PACE_S = 0.25  # between batches that are not full: each write makes parts that ClickHouse must merge
DEFAULTS = {
    "session.timeout.ms": 10_000,  # how long a killed worker's partitions wait
    "topic.metadata.refresh.interval.ms": 30_000,
    "queued.max.messages.kbytes": 4096,
    "queued.min.messages": 50_000,
    "fetch.max.bytes": 2**20,  # compressed, so it may be many times this in memory
    "fetch.queue.backoff.ms": 10,
}
_LATEST_MS = MAX_TS // 1000  # on a topic that the broker does not time, a producer may give any time
GUARANTEES = {"enable.auto.commit": False, "auto.offset.reset": "earliest"}


class ConsumerLoop:
    def __init__(
        self, settings: Settings, warehouse: Warehouse, group: str, on_batch_stored: Callable[[int], None]
    ) -> None:
        self.group = group
        self.on_batch_stored = on_batch_stored
        self.settings = settings
        self.warehouse = warehouse
        self.registry_decoder = RegistryDecoder(settings)
        self.by_offset_until = warehouse.query("offset_identities")[0]["through"]
        self.stopping = threading.Event()
        self.owns_first_partition = False
        self.on_revoke: Callable[[], None] = lambda: None
        self.committed: Offsets = {}
        self.next_partial_batch = 0.0
        self.consumer = kafka_client(Consumer, _config(settings.kafka or {}) | {"group.id": group})

    def run(self) -> None:
        """Until `stopping` is set. One batch is consumed and decoded while the one before it is written."""
        self.consumer.subscribe([CONSUMED], on_revoke=self._revoked)
        # An outage gets this far only when stopping. That batch and all after it stay uncommitted.
        with closing(self.consumer), suppress(*OUTAGES), ThreadPoolExecutor(1, "writer") as writer:
            writing: Future[Offsets] = writer.submit(dict)
            while not self.stopping.is_set():
                batches = self._retry_forever("decode a batch", self._consume().finish)
                reached = self._positions()
                if batches or writing.done():
                    self._commit(writing.result())
                    writing = writer.submit(self._write, batches, reached)
            self._commit(writing.result())

    def is_leader(self) -> bool:
        """True of one worker in a group."""
        return self.owns_first_partition

    def _revoked(self, *_: object) -> None:
        self.owns_first_partition = False
        self.on_revoke()

    def _positions(self) -> Offsets:
        """Unlike the messages' own offsets, these also pass the markers that transactions leave."""
        assigned = self.consumer.position(self.consumer.assignment())
        self.owns_first_partition = any((at.topic, at.partition) == (topics.EVENTS, 0) for at in assigned)
        return {(at.topic, at.partition): at.offset for at in assigned if at.offset >= 0}

    def _consume(self) -> BatchBuilder:
        builder, count = BatchBuilder(), 1
        while builder.size < BATCH_BYTES and builder.payload_bytes < BATCH_PAYLOAD_BYTES:
            # With no timeout this takes only what is already fetched, which is bounded in bytes.
            if inputs := self._fetch(count, 0 if builder.taken else PACE_S):
                builder.add(
                    self._retry_forever("read a schema", partial(self.registry_decoder.decode_framed, inputs))
                )
                fitting = HANDFUL_BYTES * len(inputs) // (1 + sum(map(len, inputs.payloads)))
                count = min(1 + fitting, 8 * count, HANDFUL_MESSAGES)
            elif not builder.taken:
                break
            elif time.monotonic() < self.next_partial_batch:
                time.sleep(0.01)
            else:
                self.next_partial_batch = time.monotonic() + PACE_S
                break
        return builder

    def _fetch(self, count: int, timeout: float) -> RawBatch:
        fetched: list[Any] = self.consumer.consume(count, timeout)
        messages = [message for message in fetched if not (error := message.error()) or _report(error)]
        # Only these outlive the call: a message's object is many times their size.
        names = [sys.intern(message.topic()) for message in messages]
        partitions = array("i", [message.partition() for message in messages])
        offsets = array("q", [message.offset() for message in messages])
        received_at = [1000 * ms if 0 < ms < _LATEST_MS else 0 for _, ms in map(Message.timestamp, messages)]

        def arrival(index: int) -> Arrival:
            origin = f"{names[index]}, partition {partitions[index]}, offset {offsets[index]}"
            # With the time, offsets that restart in a topic made anew are not taken for repeats.
            key = f"{origin}, {received_at[index]}"
            timezone = configured_timezone(self.settings, _source(names[index]))
            occurrence = None if received_at[index] <= self.by_offset_until else 0
            return Arrival(origin, key, received_at[index], timezone, offsets[index], occurrence)

        payloads = [message.value() or b"" for message in messages]
        return RawBatch(payloads, list(map(_source, names)), received_at, arrival)

    def _write(self, batches: list[Batch], reached: Offsets) -> Offsets:
        for batch in batches:
            self._retry_forever(
                "write to ClickHouse", partial(store, batch, self.warehouse, self.on_batch_stored)
            )
        return reached

    def _retry_forever(self, aim: str, action: Callable[[], T]) -> T:
        """Through any outage, until `stopping` is set. That ends a pause at once, which stamina's cannot."""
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


def _config(given: Mapping[str, Any]) -> dict[str, Any]:
    """With defaults that give way where librdkafka would find them at odds with what is given."""
    defaults: dict[str, Any] = {**DEFAULTS}
    if not given.keys() & {"log_level", "debug"}:
        defaults |= {"log_level": 4, "logger": _client_log}
    if "message.max.bytes" in given:
        defaults["fetch.max.bytes"] = given["message.max.bytes"]
    if given.get("group.protocol") == "consumer":
        del defaults["session.timeout.ms"]
    return {**defaults, **given, **GUARANTEES}


@cache
def _source(topic: str) -> str:
    return topic.removeprefix(topics.RAW_PREFIX).removeprefix("runmeter.")


def _report(error: KafkaError) -> bool:
    if error.fatal():
        raise KafkaException(error)
    log.warning("Kafka: %s", error.str())
    return False
