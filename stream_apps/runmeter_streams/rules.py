"""What an event must satisfy beyond its types, checked on whole columns for JSON and Avro alike."""

from collections.abc import Mapping

import polars as pl
from polars import col

from runmeter_schemas import limits

REQUIRED = {
    "run_end": ("status",),
    "step_end": ("status",),
    "meter": ("label", "count"),
    "log": ("level", "message"),
    "summary": ("label", "data"),
    "journal": ("label",),
}


def _outside(name: str, low: int, high: int, meaning: str = "") -> dict[str, pl.Expr]:
    return {f"`{name}` must be {meaning or f'from {low:,} to {high:,}'}": ~col(name).is_between(low, high)}


def _too_long(*names: str) -> dict[str, pl.Expr]:
    limit = limits.MAX_NAME_BYTES
    return {
        f"`{name}` is over the limit of {limit:,} bytes": col(name).str.len_bytes() > limit for name in names
    }


def _first_broken(rules: Mapping[str, pl.Expr]) -> pl.Expr:
    return pl.coalesce(pl.when(broken).then(pl.lit(reason)) for reason, broken in rules.items())


class Rules:
    def __init__(self, broken_when: Mapping[str, pl.Expr]) -> None:
        self.broken = pl.any_horizontal(broken_when.values()).fill_null(False)
        self.reason = _first_broken(broken_when).alias("reason")


HEADER_RULES = Rules(
    {
        f"the run id must have 1 to {limits.MAX_ID_BYTES} bytes": ~col("run_id")
        .str.len_bytes()
        .is_between(1, limits.MAX_ID_BYTES),
        **_too_long("job", "project", "context"),
        **_outside("heartbeat_s", 1, 10**8),
    }
)
EVENT_RULES = Rules(
    {
        **{
            f"a {kind} event needs `{name}`": (col("kind") == kind) & col(name).is_null()
            for kind, names in REQUIRED.items()
            for name in names
        },
        "a step_start or step_end event needs `step`": col("kind").is_in(["step_start", "step_end"])
        & (col("step") == ""),
        "the `status` of a run cannot be reused": (col("kind") == "run_end") & (col("status") == "reused"),
        **_outside(
            "ts", limits.MIN_TS, limits.MAX_TS, "between 2 January 1970 and the year 2200, in microseconds"
        ),
        **_outside("duration_us", 0, limits.MAX_DURATION_US, "between 0 and 10 years"),
        **{
            f"`{name}` cannot be negative": col(name) < 0
            for name in ("seq", "count", "reference_count", "sent", "dropped")
        },
        **_too_long("step", "label"),
    }
)
