"""Warn on a run whose meter may add up to more than the `count` of the views can hold."""

import polars as pl
from polars import col

HUGE = 2**53  # it takes a thousand parts below this to overflow
_MOST = 2**63 - 1


def huge_count_warnings(events: pl.DataFrame) -> pl.DataFrame:
    """A log event for each meter event with a huge count. It depends on that event alone."""
    huge = events.filter(col("count") >= HUGE, col("kind") == "meter")
    if huge.is_empty():
        return huge
    text = f"meter '{{}}' has a count of {{}}. If its total is over {_MOST}, it is shown as that number"
    warnings = huge.select(
        *("header_no", "input", "received_at", "ts", "step", "order"),
        seq=col("seq") ^ (_MOST >> 1),  # far from the numbers that an emitter counts
        part=0,
        kind=pl.lit("log"),
        level=pl.lit("warning"),
        message=pl.format(text, "label", "count"),
    )
    return pl.concat([huge.clear(), warnings], how="diagonal_relaxed").cast(huge.schema)
