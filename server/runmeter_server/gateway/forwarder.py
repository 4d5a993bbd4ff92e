"""Pass a batch that came over HTTP on to Kafka or, while Kafka is away, straight to the store."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import replace

import polars as pl
from polars import col

from runmeter_common.senders import DeliveryError, KafkaSender, KeyedMessage
from runmeter_common.settings import Settings
from runmeter_schemas.codec import encode_within_limit
from runmeter_streams.decode.batch import Batch
from runmeter_streams.decode.mask import suspect_inputs
from runmeter_streams.write.timezone_check import refuse_other_timezones
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.errors import WarehouseError

log = logging.getLogger(__name__)

KAFKA_ALONE_S = 0.75  # before the store is tried as well; longer for a large batch
BYTES_A_SECOND = 4 * 2**20
GIVE_UP_S = 20
_ZONE_WAIT_S = 1


class Forwarder:
    """Takes one batch at a time. If both Kafka and the store take it, that is a harmless repeat."""

    def __init__(self, settings: Settings, warehouse: Warehouse, store: Callable[[Batch], None]) -> None:
        self.store = store
        self.warehouse = warehouse
        self.sender = KafkaSender(settings, timeout=GIVE_UP_S)
        self.to_kafka = ThreadPoolExecutor(1, "to Kafka")
        self.to_store = ThreadPoolExecutor(1, "to the store")
        self.publishing: Future[None] = self.to_kafka.submit(lambda: None)

    def __call__(self, batch: Batch) -> None:
        """Returns once the batch is durable. Raises DeliveryError if neither way takes it."""
        if batch.headers["timezone"].count():
            self._check_timezones(batch)
        attempts = []
        if self.publishing.done():  # or else Kafka has yet to take an earlier batch
            self.publishing = self.to_kafka.submit(self._publish, batch)
            attempts.append(self.publishing)
            if _one_succeeds(attempts, KAFKA_ALONE_S + sum(map(len, batch.inputs.payloads)) / BYTES_A_SECOND):
                return
        storing = self.to_store.submit(self.store, replace(batch, dead_letters=list(batch.dead_letters)))
        is_durable = _one_succeeds([*attempts, storing], GIVE_UP_S)
        storing.cancel()
        if not is_durable:
            raise DeliveryError("neither Kafka nor ClickHouse took them")

    def _publish(self, batch: Batch) -> None:
        self.sender.send_dead_letters([letter for _, letter in batch.dead_letters])
        self.sender.send(list(_keyed_messages(batch)))

    def _check_timezones(self, batch: Batch) -> None:
        """Only so that the sender hears of it. Workers check again, so a silent store is not waited for."""
        checked = replace(batch, dead_letters=list(batch.dead_letters))
        checking = self.to_store.submit(refuse_other_timezones, checked, self.warehouse)
        with suppress(WarehouseError, TimeoutError):
            checking.result(_ZONE_WAIT_S)
            batch.events, batch.dead_letters = checked.events, checked.dead_letters
        checking.cancel()


def _one_succeeds(attempts: list[Future[None]], seconds: float) -> bool:
    with suppress(TimeoutError):
        for attempt in as_completed(attempts, seconds):
            if not (error := attempt.exception()):
                return True
            log.warning("could not pass events on: %s", error)
    return False


def _keyed_messages(batch: Batch) -> Iterator[KeyedMessage]:
    """Messages go on as they came, unless they were translated or masked, or lost an event on the way."""
    # Decoding drops some bytes unmasked, such as those of a JSON member that is given twice.
    suspects = suspect_inputs(batch.inputs.payloads)
    refused = (index for index, _ in batch.dead_letters)
    changed = pl.Series(list(batch.rewritten.union(suspects, refused)), dtype=pl.UInt32)
    is_changed = col("input").is_in(changed.implode())
    unchanged = batch.events.with_columns(batch.of_header("run_id")).filter(~is_changed)
    for run_id, index in unchanged.select("run_id", "input").unique("input", maintain_order=True).iter_rows():
        yield KeyedMessage(run_id, batch.inputs.payloads[index])
    for _, _, message in batch.messages(batch.events.filter(is_changed)):
        yield from (KeyedMessage(message.run.id, payload) for payload in encode_within_limit(message))
