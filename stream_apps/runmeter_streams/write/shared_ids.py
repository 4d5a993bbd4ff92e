"""Keep apart the runs of two jobs that chose one id, such as a date or a build number."""

from typing import Any

import polars as pl
from polars import col

from runmeter_schemas.identity import RANDOM_ID, derived_id
from runmeter_streams.decode.batch import Batch
from runmeter_streams.write.repeats import IS_FLAT
from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse

_JOB = ["job", "project", "context"]
_CLAIM = dict.fromkeys(["run_id", *_JOB], pl.String)
# A flat event's id may be a whole pipeline's UUID.
_MAY_BE_SHARED = (IS_FLAT | ~col("run_id").str.contains(f"^(?:{RANDOM_ID})$")) & pl.any_horizontal(
    col(_JOB).is_not_null()
)


def separate_jobs(batch: Batch, warehouse: Warehouse) -> None:
    """The job that came first keeps the id. Another gets `<id>~<job>`, and the id as its `source_id`."""
    # Again after a change, since a third job may have been given the same id as the second.
    while new_ids := _new_ids(batch, warehouse):
        new_id = pl.row_index().replace_strict(new_ids, default=None, return_dtype=pl.String)
        batch.headers = batch.headers.with_columns(
            run_id=pl.coalesce(new_id, "run_id"),
            source_id=pl.coalesce("source_id", pl.when(new_id.is_not_null()).then("run_id")),
        )


def _new_ids(batch: Batch, warehouse: Warehouse) -> dict[int, str]:
    """By header number, for the headers whose id another job has."""
    claims = batch.headers.with_row_index("header_no").filter(_MAY_BE_SHARED).select("header_no", *_CLAIM)
    if claims.is_empty():
        return {}
    first_inputs = batch.events.group_by("header_no").agg(col("input").min())
    claims = claims.join(first_inputs, on="header_no").sort("input")
    stored = records.look_up(warehouse, dict[str, Any], "run_jobs", claims["run_id"])
    claims = pl.concat([pl.DataFrame(stored, _CLAIM), claims], how="diagonal")
    disputed = claims.filter(pl.any_horizontal(col(_JOB).drop_nulls().n_unique().over("run_id") > 1))

    owners: dict[str, dict[str, str]] = {}
    new_ids = {}
    for claim in disputed.iter_rows(named=True):
        owner = owners.setdefault(claim["run_id"], {})
        given = {name: claim[name] for name in _JOB if claim[name]}
        if other := next((value for name, value in given.items() if owner.get(name, value) != value), None):
            new_ids[claim["header_no"]] = derived_id(claim["run_id"], other)
        else:
            owner |= given
    return new_ids
