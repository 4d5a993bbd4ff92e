"""Write a decoded batch. Any step may fail and the whole be repeated."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import polars as pl
import pyarrow as pa

from runmeter_schemas.dead_letters import sanitize_dead_letter
from runmeter_schemas.events import DeadLetter
from runmeter_schemas.identity import content_number
from runmeter_streams.batch import Batch
from runmeter_streams.decode.raw_batch import NATIVE
from runmeter_streams.fold import TABLES, fold
from runmeter_streams.metrics import measured_write
from runmeter_streams.write.erasure import without_erased
from runmeter_streams.write.huge_counts import huge_count_warnings
from runmeter_streams.write.repeats import settle_repeats
from runmeter_streams.write.reused_pids import separate_reused_pids
from runmeter_streams.write.shared_ids import separate_jobs
from runmeter_streams.write.timezone_check import refuse_other_timezones
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.containment import blames_an_item, cause_of, isolate
from runmeter_warehouse.maintenance.dead_letters import WATCH_SOURCES

log = logging.getLogger(__name__)


def store(
    batch: Batch,
    warehouse: Warehouse,
    on_stored: Callable[[int], None] = lambda events: None,
    *,
    keep_refusals: bool = True,
) -> None:
    """Write the batch, and then tell `on_stored` how many events it held.

    Raises only in an outage. An event that cannot be written moves to `batch.refusals`.
    """
    with measured_write(batch):
        try:
            _write(batch, warehouse, keep_refusals)
        except BaseException as error:
            if not blames_an_item(error):
                raise
            log.warning("a batch could not be written, so it is written in parts", exc_info=True)
            _write_events_apart(batch, warehouse)
            if keep_refusals:
                _write_refusals_apart(batch, warehouse)
    on_stored(batch.events.height)


def _write(batch: Batch, warehouse: Warehouse, keep_refusals: bool = True) -> None:
    separate_jobs(batch, warehouse)
    separate_reused_pids(batch, warehouse)
    with without_erased(batch, warehouse) as tombstones:
        refuse_other_timezones(batch, warehouse)
        if batch.refusals and keep_refusals:
            warehouse.insert("refusals", tombstones.spare_refusals(_refusal_rows(batch)).to_arrow())
        for table, rows in _rows(batch, warehouse):
            warehouse.insert(table, rows)


def _rows(batch: Batch, warehouse: Warehouse) -> Iterator[tuple[str, pa.Table]]:
    """With their tables, in the order of writing. The batch keeps its events, which are what was accepted."""

    events, lesser_versions = settle_repeats(batch, warehouse)
    settled = batch if events is batch.events else replace(batch, events=events, folded=None)
    yield from fold(huge_count_warnings(settled)).items()
    yield from fold(settled).items()
    # They would have been folded had they come first, and the folds must not depend on that.
    lesser = fold(replace(batch, events=lesser_versions, folded=None))
    yield from ((table, rows) for table, rows in lesser.items() if table != "events")


def _write_events_apart(batch: Batch, warehouse: Warehouse) -> None:
    events, stored, refusals = batch.events, [batch.events.clear()], []

    def attempt(some: slice) -> None:
        piece = replace(batch, events=events[some], refusals=[], folded=None)
        _write(piece, warehouse, keep_refusals=False)
        batch.headers = piece.headers  # which may have grown
        stored.append(piece.events)
        refusals.extend(piece.refusals)

    for row, error in isolate(events.height, attempt, partial(warehouse.check_writes, TABLES)):
        alone = replace(batch, events=events[row : row + 1], refusals=refusals)
        alone.refuse_events(pl.Series([True]), pl.lit(cause_of(error)))
    batch.events, batch.folded = pl.concat(stored), None
    batch.refusals += refusals


def _write_refusals_apart(batch: Batch, warehouse: Warehouse) -> None:
    def write(refusals: list[tuple[int, DeadLetter]]) -> None:
        _write(replace(batch, events=batch.events.clear(), refusals=refusals, folded=None), warehouse)

    check = partial(warehouse.check_writes, ["refusals"])
    for number, _ in isolate(len(batch.refusals), lambda some: write(batch.refusals[some]), check):
        index, refusal = batch.refusals[number]
        # Its text may be the trouble, and its reason may quote that.
        write([(index, DeadLetter(refusal.origin, "this could not be stored, even as a dead letter", b""))])


def _refusal_rows(batch: Batch) -> pl.DataFrame:
    refusals = [sanitize_dead_letter(refusal) for _, refusal in batch.refusals]
    times = [batch.inputs.received_at[index] for index, _ in batch.refusals]
    return pl.DataFrame(
        {
            "id": [content_number(one.origin, one.reason, one.payload.decode("latin-1")) for one in refusals],
            "origin": [one.origin for one in refusals],
            "reason": [one.reason for one in refusals],
            "payload": [one.payload for one in refusals],
            # A retry of the watch's own would send their payloads to a destination.
            "source": [NATIVE if one.source in WATCH_SOURCES else one.source for one in refusals],
            "received_at": pl.Series(times, dtype=pl.Datetime("us", "UTC")),
        }
    )
