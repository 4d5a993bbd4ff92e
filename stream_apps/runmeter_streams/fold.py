"""Fold a batch into partial rows per run, step and meter.

Every operation is a min, a max or a set, as in the tables that the rows are merged into.
So it does not matter how events are batched, ordered or repeated.
"""

import polars as pl
import pyarrow as pa
from polars import col

from runmeter_streams.decode.batch import EVENT_FIELDS, HEADER_FIELDS, Batch

# In the order of writing: a run shows as ended only once its details are in.
TABLES = ("events", "step_folds", "meter_folds", "run_folds")

_TIME = pl.Datetime("us", "UTC")
_EMITTER = ["run_id", "emitter"]
_EXECUTION = ["sender", "step", "part"]
_COUNTER = ["sender", "step", "label", "part"]
# Spreads emitters over 64 bits, so that each one's numbers form a dense range of their own.
_GOLDEN_RATIO = pl.lit(0x9E3779B97F4A7C15, pl.UInt64)
_IDENTITY = col("emitter").reinterpret(signed=False) * _GOLDEN_RATIO + col("seq").reinterpret(signed=False)
_ORDER = pl.coalesce("order", "seq").alias("order")
# Greatest for the first arrival of an emitter's latest event. Where seq is a hash, arrival stands in for it.
_LATENESS = pl.when(col("emitter") == 0).then("received_at").otherwise("seq")
_HEARD = _LATENESS.cast(pl.Int128) * 10**18 - col("received_at")
Blanks = dict[str, int | str]  # the fields of a tuple, with what stands in where there is no value
_ENDING: Blanks = {"order": -(2**63), "ts": 0, "status": "", "duration_us": -1, "message": ""}
_FIRST_ERROR: Blanks = {"ts": 2**63 - 1, "order": 0, "message": ""}


def fold(batch: Batch) -> dict[str, pa.Table]:
    """The rows for each of `TABLES`."""
    if batch.events.is_empty():
        return {}
    senders, sender_of = _senders(batch)
    events = batch.events.select(*EVENT_FIELDS, "received_at", sender=sender_of[batch.events["header_no"]])
    events = events.cast({"step": pl.Enum(events["step"].unique().sort())})
    # Every table's rows come out in its own order, which spares ClickHouse a sort by text.
    events = events.sort("kind", "sender", "seq")
    emitters = senders["emitter"][events["sender"]]
    details = events.with_columns(emitters, _ORDER, col("status").cast(pl.String)).lazy()

    plans = [
        events.lazy().cast({"ts": _TIME, "received_at": _TIME}),
        _steps(details),
        _meters(details),
        _runs(details).join(senders.lazy().drop(_EMITTER), on="sender").sort("sender"),
    ]
    frames = pl.collect_all(plans, engine="in-memory")
    return {table: _to_arrow(frame, senders) for table, frame in zip(TABLES, frames, strict=True)}


def _senders(batch: Batch) -> tuple[pl.DataFrame, pl.Series]:
    """Number each run's emitters, so that events group and sort by one integer. Then each header's."""
    used = batch.headers.with_row_index("header_no")[batch.events["header_no"].unique()]
    senders = used.group_by(_EMITTER).agg("header_no", col(HEADER_FIELDS).max()).sort(_EMITTER)
    senders = senders.with_row_index("sender")
    pairs = senders.select("header_no", "sender").explode("header_no")
    sender_of = pl.zeros(batch.headers.height, pl.UInt32, eager=True).scatter(*pairs)
    return senders.drop("header_no"), sender_of


def _to_arrow(frame: pl.DataFrame, senders: pl.DataFrame) -> pa.Table:
    """With each sender's run and emitter, and without the columns that hold nothing."""
    empty = [column.name for column in frame if column.null_count() == frame.height > 0]
    run_ids = senders["run_id"].to_arrow().dictionary_encode().take(frame["sender"].to_arrow())
    frame = frame.with_columns(senders["emitter"][frame["sender"]]).drop("sender", *empty)
    return frame.to_arrow().append_column("run_id", run_ids)


def _runs(events: pl.LazyFrame) -> pl.LazyFrame:
    starts = _of_kind(events, "run_start").group_by("sender")
    starts_seen = starts.agg(started_at=col("ts").min().cast(_TIME), parameters=col("data").max())
    ends = _of_kind(events, "run_end").with_columns(
        col(field).fill_null(blank) for field, blank in _ENDING.items()
    )
    endings = _extreme(ends, ["sender"], "ending", list(_ENDING), col("code").max())
    is_log = col("kind") == "log"
    is_error = is_log & (col("level") >= "error")
    counted = (
        events.with_columns(identity=_IDENTITY)
        .group_by("sender")
        .agg(
            first_seen_at=col("ts").min().cast(_TIME),
            last_seen_at=col("ts").max().cast(_TIME),
            first_received_at=col("received_at").min().cast(_TIME),
            last_received_at=col("received_at").max().cast(_TIME),
            heard=_HEARD.max().cast(pl.Decimal(38, 0)),
            event_ids=col("identity").filter(col("emitter") != 0),
            hashed_events=col("seq").filter(col("emitter") == 0),
            error_ids=col("identity").filter(is_error),
            warning_ids=col("identity").filter(is_log & (col("level") == "warning")),
            sent=col("sent").max().fill_null(0),
            dropped=col("dropped").max().fill_null(0),
        )
    )
    errors = events.filter(is_error).with_columns(col("message").str.head(1000))
    first_errors = _extreme(errors, ["sender"], "first_error", list(_FIRST_ERROR), least=True)
    for facts in (starts_seen, endings, first_errors):
        counted = counted.join(facts, on="sender", how="left")
    return counted.with_columns(_or_blank("ending", _ENDING), _or_blank("first_error", _FIRST_ERROR))


def _steps(events: pl.LazyFrame) -> pl.LazyFrame:
    is_end = col("kind") == "step_end"
    executions = _of_kind(events, "step_start", "step_end").select(
        *_EXECUTION,
        "alias",
        *(pl.when(is_end).then(field).fill_null(blank) for field, blank in _ENDING.items()),
        started_at=pl.when(~is_end).then("ts").cast(_TIME),
    )
    return _extreme(
        executions, _EXECUTION, "ending", list(_ENDING), col("alias").max(), col("started_at").min()
    )


def _meters(events: pl.LazyFrame) -> pl.LazyFrame:
    facts = col("reference", "reference_count", "bands").max()
    return _extreme(_of_kind(events, "meter"), _COUNTER, "latest", ["order", "ts", "count"], facts)


def _extreme(
    events: pl.LazyFrame, key: list[str], name: str, fields: list[str], *facts: pl.Expr, least: bool = False
) -> pl.LazyFrame:
    """A row for each key, in order, with the greatest tuple of these fields, or the `least`."""
    groups = events.sort(*key, *fields).group_by(key, maintain_order=True)
    chosen = col(fields).first() if least else col(fields).last()
    return groups.agg(chosen, *facts).with_columns(pl.struct(fields).alias(name)).drop(fields)


def _or_blank(name: str, blanks: Blanks) -> pl.Expr:
    return pl.struct(col(name).struct[field].fill_null(blank) for field, blank in blanks.items()).alias(name)


def _of_kind(events: pl.LazyFrame, *kinds: str) -> pl.LazyFrame:
    return events.filter(col("kind").is_in(kinds))
