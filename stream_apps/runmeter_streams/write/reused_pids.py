"""Keep apart the executions of a Talend job that had the same pid, by chance or by `--pid`.

Their rows all come with one run id. The execution that is stored first keeps it, and each other becomes the
run `<id>~<start>`. Rows that were stored before anything told them apart are moved.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from itertools import chain, count
from typing import Any, get_type_hints

import polars as pl
from polars import col

from runmeter_schemas.identity import derived_id
from runmeter_sources.talend.executions import SLACK_S, Execution, TimedRow, executions_of
from runmeter_streams.decode.batch import Batch
from runmeter_streams.write.rebuild import rebuild
from runmeter_streams.write.tombstone_index import current_index
from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.maintenance import tombstones
from runmeter_warehouse.maintenance.move_events import Share, move_events
from runmeter_warehouse.maintenance.refold import runs_by_wholeness
from runmeter_warehouse.maintenance.tombstones import STATES
from runmeter_warehouse.tables import literal_lists

_IS_TALEND = (col("source") == "talend") & (col("emitter") == 0) & col("alias").str.starts_with("talend:")
_FAMILY = col("run_id").str.split("~").list.first().alias("family")  # the id that the rows came with
_SECOND = col("ts") // 10**6
_IS_MARK = col("kind").is_in(["run_start", "run_end"])
_MOMENT = [
    _SECOND.alias("second"),
    pl.when(_IS_MARK).then(col("kind").cast(pl.String)).fill_null(""),
    pl.when(_IS_MARK).then("seq").fill_null(0),
    pl.when(_IS_MARK).then(col("status").cast(pl.String)).fill_null(""),
    pl.when(_IS_MARK).then(col("duration_us") // 10**6).fill_null(-1).alias("duration_s"),
]
_SPAN = pl.Schema(
    {"run_id": pl.String, **dict.fromkeys(["first", "last", "begin", "end"], pl.Int64), "status": pl.String}
)
_STORED_MOMENT = pl.Schema({"run_id": str, "timezone": str, **get_type_hints(TimedRow)})
_MAY_BE_SEVERAL = pl.any_horizontal(
    (col("run_id") != col("family")).any(),
    col("begin", "end", "status").min() != col("begin", "end", "status").max(),
    col("begin").max() > col("end").min(),
    col("last").max() - col("first").min() > SLACK_S,
)

Moments = Mapping[str, list[TimedRow]]  # by run


def separate_reused_pids(batch: Batch, warehouse: Warehouse) -> None:
    """Give each Talend event the run of its execution. Only a pid that may be reused has its events read."""
    headers = batch.headers.with_row_index("header_no").filter(_IS_TALEND)
    if headers.is_empty():
        return
    headers = headers.select("header_no", "run_id", "alias", "timezone").with_columns(_FAMILY)
    spans = records.look_up(warehouse, dict[str, Any], "talend_spans", headers["alias"])
    stored = pl.DataFrame(spans, _SPAN).with_columns(_FAMILY)
    arrived = _spans(batch.events).join(headers.select("header_no", "run_id", "family"), on="header_no")
    families = pl.concat([stored, arrived], how="diagonal").group_by("family").agg(doubtful=_MAY_BE_SEVERAL)
    index = current_index(warehouse)
    families = families.filter(col("doubtful") | col("family").is_in(index.named(families["family"])))
    doubtful = headers.join(families, on="family", how="semi")
    if doubtful.is_empty():
        return
    events = batch.events.join(doubtful.select("header_no", "family"), on="header_no")
    given = _moments_by("family", events.select("family", *_MOMENT).unique())
    runs = {family: rows for (family,), rows in stored.partition_by("family", as_dict=True).items()}
    near = {family: _near(runs[family], given[family]) for family in given.keys() & runs.keys()}
    near_ids = [run_id for some in near.values() for run_id in some]
    found = records.look_up(warehouse, dict[str, Any], "talend_moments", near_ids)
    rows = pl.DataFrame(found, _STORED_MOMENT).with_columns(_FAMILY)
    moments = _moments_by("run_id", rows)
    # Read in another zone, an execution would pass for a second one. It is left to be refused.
    zones = (
        pl.concat([frame.select("family", "timezone") for frame in (rows, doubtful)]).drop_nulls().unique()
    )
    clashing = set(zones["family"].filter(zones["family"].is_duplicated()))

    erased = {} if index.is_empty else _erased(given, warehouse)

    placed = []
    for family in given.keys() - clashing:
        taken = set(runs[family]["run_id"]) if family in runs else set()
        neighbours = {run_id: moments[run_id] for run_id in near.get(family, ()) if run_id in moments}
        run_ids = _place(family, given[family], neighbours, erased.get(family, {}), taken, warehouse)
        placed += [(family, *moment, run_ids[moment]) for moment in given[family]]
    if placed:
        _rename(batch, doubtful, pl.DataFrame(placed, ["family", *TimedRow._fields, "new_id"], orient="row"))


def _spans(events: pl.DataFrame) -> pl.DataFrame:
    """For each header the times of its events, and then each start and end in a row of its own."""
    whole = events.group_by("header_no").agg(first=_SECOND.min(), last=_SECOND.max())
    marks = events.filter(_IS_MARK).select(
        "header_no",
        col("status").cast(pl.String),
        begin=pl.when(col("kind") == "run_start").then(_SECOND),
        end=pl.when(col("kind") == "run_end").then(_SECOND),
    )
    return pl.concat([whole, marks], how="diagonal")


def _moments_by(key: str, rows: pl.DataFrame) -> Moments:
    moments = defaultdict(list)
    for name, *fields in rows.select(key, *TimedRow._fields).iter_rows():
        moments[name].append(TimedRow(*fields))
    return dict(moments)


def _near(spans: pl.DataFrame, given: list[TimedRow]) -> list[str]:
    """The stored runs that overlap these moments, and two on each side. A fixed pid may have thousands."""
    first, last = min(row.start for row in given), max(row.second for row in given)
    runs = spans.group_by("run_id").agg(col("first").min(), col("last").max()).sort("first", "run_id")
    before, after = col("last") < first, col("first") > last
    sides = runs.filter(before).tail(2), runs.filter(~before & ~after), runs.filter(after).head(2)
    return pl.concat(sides)["run_id"].to_list()


def _erased(families: Iterable[str], warehouse: Warehouse) -> dict[str, dict[str, TimedRow]]:
    """For each family its erased or expired runs, with their last moments. A replaced run has none."""
    erased: dict[str, dict[str, TimedRow]] = defaultdict(dict)
    for ids in literal_lists(families):
        found = tombstones.read(warehouse, f"subject IN {STATES} AND splitByChar('~', run_id)[1] IN {ids}")
        for run_id, state in tombstones.states_of(found).items():
            if state.last_ts:
                erased[run_id.partition("~")[0]][run_id] = TimedRow(state.last_ts // 10**6)
    return erased


def _place(
    family: str,
    given: list[TimedRow],
    stored: Moments,
    erased: Mapping[str, TimedRow],
    taken: set[str],
    warehouse: Warehouse,
) -> dict[TimedRow, str]:
    """The run of each moment. Stored events that turn out to be in the wrong one are moved."""
    execution_of = executions_of({*given, *erased.values(), *chain(*stored.values())})
    run_ids: dict[Execution, str] = {}
    for run_id, some in sorted(stored.items()):
        run_ids.setdefault(execution_of[min(some, key=lambda row: (not row.kind, row))], run_id)
    for run_id, last in erased.items():  # under another id, an erased execution would come back
        if execution_of[last].start <= last.second:
            run_ids.setdefault(execution_of[last], run_id)
    taken.update(erased)
    mixed = [
        run_id
        for run_id, some in stored.items()
        if any(run_ids.get(execution_of[row]) != run_id for row in some)
    ]
    whole, partial = runs_by_wholeness(warehouse, mixed) if mixed else ([], [])
    for run_id in partial:  # some of its events have expired, so its totals cannot be shared out
        for row in stored[run_id]:
            run_ids.setdefault(execution_of[row], run_id)
    for row in sorted({*given, *chain(*stored.values())}):
        if (execution := execution_of[row]) not in run_ids:
            run_ids[execution] = _free_id(family, execution, taken)
            taken.add(run_ids[execution])
    placed = {row: run_ids[execution] for row, execution in execution_of.items() if execution in run_ids}
    for run_id in whole:
        shares = _shares({row: placed[row] for row in stored[run_id] if placed[row] != run_id})
        move_events(warehouse, run_id, shares)
        rebuild(warehouse, [run_id, *shares])
    return placed


def _free_id(family: str, execution: Execution, taken: set[str]) -> str:
    if not taken:
        return family
    start = f"{datetime.fromtimestamp(execution.start, UTC):%Y%m%dT%H%M%SZ}"
    names = (derived_id(family, start if number == 1 else f"{start}-{number}") for number in count(1))
    return next(name for name in names if name not in taken)


def _shares(targets: Mapping[TimedRow, str]) -> dict[str, Share]:
    by_target = defaultdict(list)
    for moment, target in targets.items():
        by_target[target].append(moment)
    shares = {}
    for target, moments in by_target.items():
        seconds = [row.second for row in moments if not row.kind]
        span = range(min(seconds), max(seconds) + 1) if seconds else range(0)
        shares[target] = Share([row.seq for row in moments if row.kind], span)
    return shares


def _rename(batch: Batch, headers: pl.DataFrame, placed: pl.DataFrame) -> None:
    """Add a header for each new run, since those that a batch has never move."""
    moved = (
        batch.events.select("header_no", *_MOMENT)
        .with_row_index("row")
        .join(headers, on="header_no")
        .join(placed, on=["family", *TimedRow._fields])
        .filter(col("new_id") != col("run_id"))
        .sort("row")
    )
    if moved.is_empty():
        return
    new = moved.select("header_no", "new_id").unique().with_row_index("new_no", batch.headers.height)
    moved = moved.join(new, on=["header_no", "new_id"], maintain_order="left")
    batch.headers = pl.concat(
        [batch.headers, batch.headers[new["header_no"]].with_columns(run_id=new["new_id"])]
    )
    numbers = batch.events["header_no"].clone().scatter(moved["row"], moved["new_no"])
    batch.events = batch.events.with_columns(numbers)
