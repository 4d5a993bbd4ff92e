"""Refuse the rows of a run that is stored in another time zone."""

import polars as pl
from polars import col

from runmeter_schemas.events import TIMEZONE_CLASH
from runmeter_sources.zone_clash import CLASH
from runmeter_streams.decode.batch import Batch
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.tables import parameter_lists


def refuse_other_timezones(batch: Batch, warehouse: Warehouse) -> None:
    """A run read in two zones would have times from both."""
    zoned = batch.headers[batch.events["header_no"].unique().sort()].filter(col("timezone").is_not_null())
    zones = zoned["timezone"].unique()
    if zones.is_empty() or (len(zones) == 1 and not warehouse.query("stored_timezones", other_than=zones[0])):
        return
    stored = {
        row["run_id"]: row["timezone"]
        for ids in parameter_lists(zoned["run_id"].unique())
        for row in warehouse.query("run_timezones", run_ids=ids)
    }
    first = dict(zoned.unique("run_id", keep="first").select("run_id", "timezone").iter_rows())
    kept = col("run_id").replace_strict(first | stored, default=None, return_dtype=pl.String)
    reason = pl.format(CLASH, "run_id", kept, "timezone")
    batch.refuse_messages(pl.when(col("timezone") != kept).then(reason), TIMEZONE_CLASH)
