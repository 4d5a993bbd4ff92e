"""Pass a batch that came over HTTP on to Kafka."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import polars as pl
from polars import col

from runmeter.transport import Parcel, Sender
from runmeter_schemas.codec import encode_within_limit
from runmeter_streams.admit import refuse_other_timezones
from runmeter_streams.batch import Batch
from runmeter_warehouse.connection import Warehouse, WarehouseError

_STORE_WAIT_S = 2
_prober = ThreadPoolExecutor(1, "store probe")


def forward(batch: Batch, sender: Sender, warehouse: Warehouse) -> None:
    if batch.headers["timezone"].count():
        _check_timezones(batch, warehouse)
    sender.send_refusals([refusal for _, refusal in batch.refusals])
    sender.send(list(_parcels(batch)))


def _check_timezones(batch: Batch, warehouse: Warehouse) -> None:
    """Only so that the sender hears of it. The workers check again, so a silent store is not waited for."""
    probe = _prober.submit(warehouse.select, "SELECT 1")
    with suppress(WarehouseError, TimeoutError):
        probe.result(_STORE_WAIT_S)
        refuse_other_timezones(batch, warehouse)
    probe.cancel()


def _parcels(batch: Batch) -> Iterator[Parcel]:
    """Messages go on as they came, unless they were translated or lost an event on the way."""
    changed = pl.Series(list(batch.rewritten.union(index for index, _ in batch.refusals)), dtype=pl.UInt32)
    is_changed = col("input").is_in(changed.implode())
    unchanged = batch.events.with_columns(batch.of_header("run_id")).filter(~is_changed)
    for run_id, index in unchanged.select("run_id", "input").unique("input", maintain_order=True).iter_rows():
        yield Parcel(run_id, batch.inputs.payloads[index])
    for _, _, message in batch.messages(batch.events.filter(is_changed)):
        yield from (Parcel(message.run.id, payload) for payload in encode_within_limit(message))
