"""Warn on a run whose meter may add up to more than the `count` of the views can hold."""

from dataclasses import replace

import polars as pl
from polars import col

from runmeter_schemas.identity import content_number
from runmeter_streams.decode.batch import Batch

HUGE = 2**53  # it takes a thousand parts below this to overflow
_TEXT = f"meter '{{}}' has a count of {{}}. If its total is over {2**63 - 1}, it is shown as that number"


def huge_count_warnings(batch: Batch) -> Batch:
    """A log event for each meter event with a huge count, which depends on that event alone.

    Each has an emitter of its own, so that it cannot pass for an event that the job sent and lost.
    """
    huge = batch.events.filter(col("count") >= HUGE, col("kind") == "meter")
    if huge.is_empty():
        return replace(batch, events=huge)
    headers = batch.headers[huge["header_no"]]
    emitters = [content_number(*map(str, key)) for key in zip(headers["emitter"], huge["seq"], strict=True)]
    warnings = huge.select(
        *("input", "received_at", "ts", "step", "order"),
        header_no=pl.row_index(),
        seq=0,
        part=0,
        sent=1,
        kind=pl.lit("log"),
        level=pl.lit("warning"),
        message=pl.format(_TEXT, "label", "count"),
    )
    events = pl.concat([huge.clear(), warnings], how="diagonal_relaxed").cast(huge.schema)
    return replace(batch, headers=headers.with_columns(emitter=pl.Series(emitters)), events=events)
