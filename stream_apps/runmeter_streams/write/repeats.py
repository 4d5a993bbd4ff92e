"""Make a repeated flat event the same event as its first copy, though it gets its time and order on arrival.

Numbered events and tools' rows need none of this, since their copies are alike.
"""

import polars as pl
from polars import col

from runmeter_sources.registry import SOURCES
from runmeter_streams.decode.batch import AS_ENUMS, EVENT_FIELDS, Batch
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.stored_events import stored_events

IS_FLAT = (col("emitter") == 0) & ~col("source").is_in(list(SOURCES)).fill_null(False)  # of a header

_IDENTITY = ["run_id", "kind", "seq"]
_STAMP = ["received_at", "order", "ts"]
# In the order in which folds compare them, so that `events` keeps the version that the folds show.
_CONTENT = list(dict.fromkeys(["count", "status", "duration_us", "level", "message", *EVENT_FIELDS]))
_AT_ONCE = 50_000


def settle_repeats(batch: Batch, warehouse: Warehouse) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The batch's events with one version of each, and the lesser versions.

    Every version gets the stamp of the one that is stored or, failing that, of the one that came first.
    """
    is_flat = batch.of_header(IS_FLAT)
    if not is_flat.any():
        return batch.events, batch.events.clear()
    given = batch.events.with_columns(batch.of_header("run_id")).filter(is_flat)
    stored = _stored_versions(given, warehouse)
    if stored.is_empty() and not given.select(_IDENTITY).is_duplicated().any():
        return batch.events, batch.events.clear()
    versions = pl.concat([stored, given.sort(_STAMP)]).with_columns(col(_STAMP).first().over(_IDENTITY))
    versions = versions.cast({"status": pl.String}).sort(_CONTENT).cast(given.schema)
    is_greatest = versions.select(pl.struct(_IDENTITY).is_last_distinct()).to_series()
    greatest, lesser = (versions.filter(wanted).drop("run_id") for wanted in (is_greatest, ~is_greatest))
    return pl.concat([batch.events.filter(~is_flat), greatest]), lesser


def _stored_versions(given: pl.DataFrame, warehouse: Warehouse) -> pl.DataFrame:
    """In the shape of `given`, each with the header and input of a version there."""
    places = given.select(*_IDENTITY, "header_no", "input").unique(_IDENTITY).sort("run_id")
    found = [
        pl.DataFrame(rows)
        .with_columns(col("ts", "received_at").dt.epoch("us"), *AS_ENUMS)
        .join(some, on=_IDENTITY)
        .select(given.columns)
        .cast(given.schema)
        for some in places.iter_slices(_AT_ONCE)
        for rows in stored_events(warehouse, some["run_id"].unique().to_list(), some["seq"].to_list())
        if rows.num_rows
    ]
    return pl.concat([given.clear(), *found]).sort(_STAMP)
