"""Fold runs afresh from their stored events."""

from collections.abc import Sequence
from typing import get_args

import polars as pl
from polars import col

from runmeter_schemas.events import Kind, Level
from runmeter_streams.decode import EVENT_FIELDS, Batch
from runmeter_streams.fold import fold
from runmeter_streams.inputs import Inputs
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.refold import unfold

_SENDER = ["run_id", "emitter", "received_at"]


def rebuild(warehouse: Warehouse, run_ids: Sequence[str]) -> None:
    """Safe while events arrive. If it is interrupted, run it again."""
    for headers, events in unfold(warehouse, run_ids):
        if events.num_rows:
            for table, rows in fold(_as_batch(pl.DataFrame(headers), pl.DataFrame(events))).items():
                if table != "events":
                    warehouse.insert(table, rows)


def _as_batch(headers: pl.DataFrame, events: pl.DataFrame) -> Batch:
    events = events.with_columns(
        col("ts", "received_at").dt.epoch("us"),
        col("kind").cast(pl.Enum(get_args(Kind))),
        col("level").cast(pl.Enum(get_args(Level))),
    )
    messages = events.select(_SENDER).unique().with_row_index("message_no")
    return Batch(
        Inputs([], [], [], [].__getitem__),
        messages.join(headers, on="run_id", how="left"),
        events.join(messages, on=_SENDER).select("message_no", *EVENT_FIELDS),
        [],
        set(),
    )
