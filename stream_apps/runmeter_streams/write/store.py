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
from runmeter_streams.decode.batch import Batch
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
    keep_dead_letters: bool = True,
) -> None:
    """Write the batch, and then tell `on_stored` how many events it held.

    Raises only in an outage. An event that cannot be written moves to `batch.dead_letters`.
    """
    with measured_write(batch):
        try:
            _write(batch, warehouse, keep_dead_letters)
        except BaseException as error:
            if not blames_an_item(error):
                raise
            log.warning("a batch could not be written, so it is written in parts", exc_info=True)
            _write_events_apart(batch, warehouse)
            if keep_dead_letters:
                _write_dead_letters_apart(batch, warehouse)
    on_stored(batch.events.height)


def _write(batch: Batch, warehouse: Warehouse, keep_dead_letters: bool = True) -> None:
    separate_jobs(batch, warehouse)
    separate_reused_pids(batch, warehouse)
    with without_erased(batch, warehouse) as tombstones:
        refuse_other_timezones(batch, warehouse)
        if batch.dead_letters and keep_dead_letters:
            warehouse.insert(
                "refusals", tombstones.unerased_dead_letters(_dead_letter_rows(batch)).to_arrow()
            )
        for table, rows in _folded(batch, warehouse):
            warehouse.insert(table, rows)


def _folded(batch: Batch, warehouse: Warehouse) -> Iterator[tuple[str, pa.Table]]:
    """Each table's rows, in the order of writing. The batch keeps its events, which are what was accepted."""
    events, lesser_versions = settle_repeats(batch, warehouse)
    settled = replace(batch, events=events)
    yield from fold(huge_count_warnings(settled)).items()
    yield from fold(settled).items()
    # They would have been folded had they come first, and the folds must not depend on that.
    lesser = fold(replace(batch, events=lesser_versions))
    yield from ((table, rows) for table, rows in lesser.items() if table != "events")


def _write_events_apart(batch: Batch, warehouse: Warehouse) -> None:
    events, stored, dead_letters = batch.events, [batch.events.clear()], []

    def attempt(some: slice) -> None:
        piece = replace(batch, events=events[some], dead_letters=[])
        _write(piece, warehouse, keep_dead_letters=False)
        batch.headers = piece.headers  # which may have grown
        stored.append(piece.events)
        dead_letters.extend(piece.dead_letters)

    for row, error in isolate(events.height, attempt, partial(warehouse.check_writes, TABLES)):
        alone = replace(batch, events=events[row : row + 1], dead_letters=dead_letters)
        alone.refuse_events(pl.Series([True]), pl.lit(cause_of(error)))
    batch.events = pl.concat(stored)
    batch.dead_letters += dead_letters


def _write_dead_letters_apart(batch: Batch, warehouse: Warehouse) -> None:
    def write(dead_letters: list[tuple[int, DeadLetter]]) -> None:
        _write(replace(batch, events=batch.events.clear(), dead_letters=dead_letters), warehouse)

    check = partial(warehouse.check_writes, ["refusals"])
    for number, _ in isolate(len(batch.dead_letters), lambda some: write(batch.dead_letters[some]), check):
        index, letter = batch.dead_letters[number]
        # Its text may be the trouble, and its reason may quote that.
        write([(index, DeadLetter(letter.origin, "this could not be stored, even as a dead letter", b""))])


def _dead_letter_rows(batch: Batch) -> pl.DataFrame:
    letters = [sanitize_dead_letter(letter) for _, letter in batch.dead_letters]
    times = [batch.inputs.received_at[index] for index, _ in batch.dead_letters]
    return pl.DataFrame(
        {
            "id": [
                content_number(letter.origin, letter.reason, letter.payload.decode("latin-1"))
                for letter in letters
            ],
            "origin": [letter.origin for letter in letters],
            "reason": [letter.reason for letter in letters],
            "payload": [letter.payload for letter in letters],
            # A retry of the watch's own would send their payloads to a destination.
            "source": [NATIVE if letter.source in WATCH_SOURCES else letter.source for letter in letters],
            "arrival_key": pl.Series([letter.arrival_key for letter in letters], dtype=pl.String),
            "position": pl.Series([letter.position for letter in letters], dtype=pl.Int64),
            "received_at": pl.Series(times, dtype=pl.Datetime("us", "UTC")),
        }
    )
