"""Write a decoded batch. Any step may fail and the whole be repeated."""

import time

import polars as pl

from runmeter.transport import fit_to_keep
from runmeter_schemas.identity import content_number
from runmeter_streams.admit import refuse_other_timezones
from runmeter_streams.batch import Batch
from runmeter_streams.bursts import BURST
from runmeter_streams.erasure import without_erased
from runmeter_streams.fold import fold
from runmeter_streams.metrics import measured_write
from runmeter_warehouse.connection import Warehouse


def store(batch: Batch, warehouse: Warehouse) -> None:
    BURST.note(batch.events.height, time.monotonic())
    with measured_write(batch), without_erased(batch, warehouse) as tombstones:
        refuse_other_timezones(batch, warehouse)
        if batch.refusals:
            warehouse.insert("refusals", tombstones.spare_refusals(_refusal_rows(batch)).to_arrow())
        for table, rows in fold(batch).items():
            warehouse.insert(table, rows)


def _refusal_rows(batch: Batch) -> pl.DataFrame:
    refusals = [fit_to_keep(refusal) for _, refusal in batch.refusals]
    times = [batch.inputs.received_at[index] for index, _ in batch.refusals]
    return pl.DataFrame(
        {
            "id": [content_number(one.origin, one.reason, one.payload.decode("latin-1")) for one in refusals],
            "origin": [one.origin for one in refusals],
            "reason": [one.reason for one in refusals],
            "payload": [one.payload for one in refusals],
            "source": [one.source for one in refusals],
            "received_at": pl.Series(times, dtype=pl.Datetime("us", "UTC")),
        }
    )
