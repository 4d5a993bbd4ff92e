"""Fold runs afresh from their stored events."""

from collections.abc import Sequence

import polars as pl
from polars import col

from runmeter_streams.decode.batch import AS_ENUMS, Batch
from runmeter_streams.decode.raw_batch import join
from runmeter_streams.fold import fold
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.maintenance.refold import reset_and_read

_SENDER = ["run_id", "emitter"]


def rebuild(warehouse: Warehouse, run_ids: Sequence[str]) -> None:
    """Safe while events arrive. If it is interrupted, run it again."""
    for headers, events in reset_and_read(warehouse, run_ids):
        for table, rows in fold(_as_batch(pl.DataFrame(headers), pl.DataFrame(events))).items():
            if table != "events":
                warehouse.insert(table, rows)


def _as_batch(headers: pl.DataFrame, events: pl.DataFrame) -> Batch:
    senders = events.select(_SENDER).unique()
    events = events.join(senders.with_row_index("header_no"), on=_SENDER)
    return Batch(
        join([]),
        senders.join(headers, on="run_id", how="left", maintain_order="left"),
        events.with_columns(col("ts", "received_at").dt.epoch("us"), *AS_ENUMS),
        [],
        set(),
    )
