"""Keep erased and expired data out of the store, whatever is replayed or in flight."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
from polars import col

from runmeter_streams.batch import Batch
from runmeter_streams.rebuild import rebuild
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.erase import purge, tombstones_since
from runmeter_warehouse.retention import bury_expired

SWEEP_INTERVAL_S = 900


def sweep(warehouse: Warehouse) -> None:
    """Make the tables obey every tombstone."""
    rebuild(warehouse, purge(warehouse))


def expire(warehouse: Warehouse) -> None:
    """Apply retention. This also finishes any erasure that was interrupted."""
    bury_expired(warehouse)
    sweep(warehouse)


class Tombstones:
    """Those that can concern a batch."""

    def __init__(self, batch: Batch, warehouse: Warehouse) -> None:
        since = min(batch.inputs.received_at, default=2**62 // 1000)
        self.rows = pl.DataFrame(tombstones_since(warehouse, since))

    def spare_refusals(self, refusals: pl.DataFrame) -> pl.DataFrame:
        """Of rows with an `id` and a `received_at`, those that are not erased."""
        if self.rows.is_empty():
            return refusals
        one = self._of("refusal").select(id="number", through="through")
        every = self._of("refusals")["through"].max()
        through = pl.max_horizontal("through", pl.lit(every, pl.Int64))
        known = refusals.join(one, on="id", how="left")
        return known.filter((col("received_at").dt.epoch("us") > through).fill_null(True)).drop("through")

    def drop_events(self, batch: Batch) -> None:
        if self.rows.is_empty():
            return
        events = batch.events.select(
            "received_at",
            batch.of_header("run_id"),
            batch.of_header("emitter"),
            number="seq",
            subject=col("kind").cast(pl.String),
        )
        erased = pl.repeat(False, events.height, eager=True)
        for tombstones, key in (
            (self._of("run"), ["run_id"]),
            (self._of("event"), ["run_id", "emitter", "number"]),
            (self.rows, ["subject"]),
        ):
            latest = tombstones.group_by(key).agg(col("through").max())
            through = events.join(latest, on=key, how="left", maintain_order="left")["through"]
            erased |= (events["received_at"] <= through).fill_null(False)
        batch.drop(erased)

    def _of(self, subject: str) -> pl.DataFrame:
        rows = self.rows.filter(col("subject") == subject)
        return rows.group_by("run_id", "emitter", "number").agg(col("through").max())


@contextmanager
def without_erased(batch: Batch, warehouse: Warehouse) -> Iterator[Tombstones]:
    """Write the batch inside this. An erasure that overtakes the write is done again afterwards."""
    before = Tombstones(batch, warehouse)
    before.drop_events(batch)
    yield before
    after = Tombstones(batch, warehouse).rows
    if after.height and after.join(before.rows, on=after.columns, how="anti").height:
        sweep(warehouse)
