"""What an event must satisfy beyond its types, checked on whole columns for JSON and Avro alike."""

from collections.abc import Mapping
from itertools import accumulate

import polars as pl
from msgspec import Struct
from msgspec.structs import fields
from polars import col

from runmeter_schemas import limits
from runmeter_schemas.events import Event, RunHeader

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


def _too_long(struct: type[Struct]) -> dict[str, pl.Expr]:
    """For every text field, so that a new one has a limit from the start."""
    names = [field.name for field in fields(struct) if field.type in (str, str | None) and field.name != "id"]
    return {
        f"`{name}` is over the limit of {limit:,} bytes": col(name).str.len_bytes() > limit
        for name, limit in zip(names, map(limits.max_bytes, names), strict=True)
    }


def _too_deep(name: str, is_whole: pl.Expr | bool = True) -> dict[str, pl.Expr]:
    limit = limits.MAX_JSON_DEPTH
    may_be = col(name).str.len_bytes().is_between(2 * limit, limits.max_bytes(name)) & is_whole
    depth = pl.when(may_be).then(name).map_batches(_depths, pl.Int64, is_elementwise=True)
    return {f"`{name}` is nested over the limit of {limit} levels": depth > limit}


def _depths(texts: pl.Series) -> pl.Series:
    """Of JSON texts; null where one has too few brackets to matter."""
    depths = pl.repeat(None, len(texts), dtype=pl.Int64, eager=True)
    rows = (texts.str.count_matches(r"[\[{]") > limits.MAX_JSON_DEPTH).arg_true()
    brackets = texts[rows].str.replace_all(r'"(?:[^"\\]|\\.)*"|[^\[\]{}]', "")
    return depths.scatter(
        rows,
        [max(accumulate(1 if bracket in "[{" else -1 for bracket in text), default=0) for text in brackets],
    )


def _first_broken(rules: Mapping[str, pl.Expr]) -> pl.Expr:
    return pl.coalesce(pl.when(broken).then(pl.lit(reason)) for reason, broken in rules.items())


class Rules:
    """`broken_when` gives each rule's reason and the rows that break it."""

    def __init__(self, broken_when: Mapping[str, pl.Expr]) -> None:
        self.by_column = [(rule.meta.output_name(), rule) for rule in broken_when.values()]
        self.reason = _first_broken(broken_when).alias("reason")

    def broken(self, rows: pl.DataFrame) -> pl.Series:
        """Most columns hold nothing, and a rule that starts from one of those is skipped."""
        given = {column.name for column in rows if column.null_count() < rows.height or not rows.height}
        rules = [rule for name, rule in self.by_column if name in given]
        return rows.select(pl.any_horizontal(rules).fill_null(False)).to_series()


HEADER_RULES = Rules(
    {
        f"the run id must have 1 to {limits.MAX_ID_BYTES} bytes": ~col("run_id")
        .str.len_bytes()
        .is_between(1, limits.MAX_ID_BYTES),
        **_too_long(RunHeader),
        **_too_deep("details"),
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
        **_too_long(Event),
        **_too_deep("bands"),
        **_too_deep("data", col("count").is_null()),
    }
)
