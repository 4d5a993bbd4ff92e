"""Keep erased and expired data out of the store, whatever is replayed, repeated or in flight."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

import polars as pl
from polars import col

from runmeter_streams.decode.batch import Batch
from runmeter_streams.write.erased_runs import (
    ALIAS_LINKS,
    LINKS,
    belongs_to_erased,
    describe_runs,
    keep_other_jobs_apart,
    late_children,
    next_states,
)
from runmeter_streams.write.rebuild import rebuild
from runmeter_streams.write.tombstone_index import current_index
from runmeter_warehouse.connection import Row, Warehouse
from runmeter_warehouse.maintenance import record_copies, tombstones
from runmeter_warehouse.maintenance.delete_tombstoned import delete_tombstoned
from runmeter_warehouse.maintenance.old_parts import restore_lifetimes
from runmeter_warehouse.maintenance.payload_search import holds_copy, named_run, payload_key
from runmeter_warehouse.maintenance.retention import tombstone_expired
from runmeter_warehouse.maintenance.tombstone_runs import tombstone_runs
from runmeter_warehouse.maintenance.tombstones import FORMER, Tombstone, alias_key
from runmeter_warehouse.tables import literal_lists

log = logging.getLogger(__name__)

_FOR_EVER = 2**63 - 1
_OF_LETTERS = "subject IN ('refusal', 'payload') AND run_id = '' AND emitter = 0"
_IS_REDCAPS = col("label") == record_copies.REDCAP_CHANNEL
# The same test as `copies` makes of stored events.
_IS_COPY = col("message").str.contains(record_copies.OPENING) & (
    col("kind").is_in(record_copies.ENDINGS)
    | (col("kind") == "log") & _IS_REDCAPS.fill_null(col("sent").is_not_null() & col("data").is_null())
)


def apply_tombstones(warehouse: Warehouse) -> None:
    """Make the tables obey every tombstone."""
    rebuild(warehouse, delete_tombstoned(warehouse))


def apply_retention(warehouse: Warehouse) -> None:
    """Delete what has expired. This also finishes any erasure that was interrupted."""
    restore_lifetimes(warehouse)
    tombstone_expired(warehouse)
    apply_tombstones(warehouse)


@contextmanager
def without_erased(batch: Batch, warehouse: Warehouse) -> Iterator["Tombstones"]:
    """Write the batch inside this. An erasure that overtakes the write is done again afterwards."""
    before = _settled(batch, warehouse)
    before.drop_events()
    yield before
    if tombstones.version(warehouse) != before.index.version:
        after = _settled(batch, warehouse)
        if (
            batch.dead_letters
            or not {*after.rows} <= {*before.rows}
            or after.index.by_age != before.index.by_age
        ):
            apply_tombstones(warehouse)


def _settled(batch: Batch, warehouse: Warehouse) -> "Tombstones":
    """The batch's tombstones, once all that it gives rise to are written."""
    while (found := Tombstones(batch, warehouse)).follow_erased_runs():
        pass
    return found


class Tombstones:
    """The tombstones that name a batch's runs, as the store held them when this was made."""

    def __init__(self, batch: Batch, warehouse: Warehouse) -> None:
        self.batch = batch
        self.warehouse = warehouse
        self.index = current_index(warehouse)
        self.rows = [] if self.index.is_empty else tombstones.naming(warehouse, self._named())
        self.states = tombstones.states_of(self.rows)

    def follow_erased_runs(self) -> bool:
        """Write down what the batch shows of erased runs and their children. Returns whether it did."""
        if self.states and keep_other_jobs_apart(self.batch, self.warehouse, self.states):
            return True
        aliases = list(self._of("alias"))
        if not aliases and all(erased.state == FORMER for erased in self.states.values()):
            return False
        events = self._events("source_id", "alias", *LINKS, *ALIAS_LINKS)
        runs = describe_runs(events.filter(~self._came_before_its_tombstone(events)))
        if states := list(next_states(runs, self.states)):
            tombstones.write(self.warehouse, tombstones.new_states(self.warehouse, states))
            return True
        children = late_children(self.warehouse, runs, self.states, aliases)
        if children and tombstone_runs(self.warehouse, children, runs):
            apply_tombstones(self.warehouse)
        return bool(children)

    def drop_events(self) -> None:
        """Take erased events out of the batch, and erased copies out of its messages."""
        if not self.rows and not self.index.by_age:
            return
        events = self._events("emitter")
        expired = events["received_at"] <= _look_up(events["kind"].cast(pl.String), self.index.by_age)
        with_copies = {row.run_id for row in self._of("copies")}
        with_copies.update(events.filter(expired & (events["kind"] == "summary"))["run_id"].unique())
        if with_copies:
            self._blank_copies(events["run_id"].is_in(with_copies))
        if self.rows:
            expired |= self._is_erased(events)
        self.batch.drop(expired)

    def unerased_dead_letters(self, dead_letters: pl.DataFrame) -> pl.DataFrame:
        """Of rows with an `id`, a `payload` and a `received_at`, those that are not erased."""
        if self.index.is_empty:
            return dead_letters
        letters = dead_letters.select("id", "payload", at=col("received_at").dt.epoch("us")).to_dicts()
        for letter in letters:
            letter.update(key=payload_key(letter["payload"]), run_id=named_run(letter["payload"]))
        run_ids = self.index.named(pl.Series([letter["run_id"] for letter in letters], dtype=pl.String))
        found = tombstones.naming(self.warehouse, run_ids)
        for numbers in literal_lists({letter[name] for letter in letters for name in ("id", "key")}):
            found += tombstones.read(self.warehouse, f"{_OF_LETTERS} AND number IN {numbers}")
        through = {(row.subject, row.run_id or row.number): row.through for row in found}
        states = tombstones.states_of(found)

        def is_erased(letter: Row) -> bool:
            run_id = letter["run_id"]
            if run_id in states and belongs_to_erased(run_id, states[run_id], letter["at"]):
                return True
            until = max(through.get(("refusal", letter["id"]), 0), self.index.by_age.get("refusals", 0))
            is_copy = ("copies", run_id) in through and holds_copy(letter["payload"])
            return letter["at"] <= until or ("payload", letter["key"]) in through or is_copy

        return dead_letters.filter(pl.Series([not is_erased(letter) for letter in letters], dtype=pl.Boolean))

    def _named(self) -> list[str]:
        headers = self.batch.headers
        names = [headers[name].drop_nulls() for name in ("run_id", *LINKS)]
        if self.index.aliases_until and (self.batch.events["ts"] <= self.index.aliases_until).any():
            aliases = pl.concat(headers[name] for name in ALIAS_LINKS).drop_nulls().unique()
            names.append(pl.Series(list(map(alias_key, aliases)), dtype=pl.String))
        return self.index.named(pl.concat(names))

    def _of(self, subject: str) -> Iterable[Tombstone]:
        return (row for row in self.rows if row.subject == subject)

    def _events(self, *fields: str) -> pl.DataFrame:
        of_headers = map(self.batch.of_header, ("run_id", *fields))
        return self.batch.events.select("kind", "seq", "ts", "received_at", *of_headers)

    def _came_before_its_tombstone(self, events: pl.DataFrame) -> pl.Series:
        through = {row.run_id: row.through for row in self._of("run")}
        return events["received_at"] <= _look_up(events["run_id"], through)

    def _is_erased(self, events: pl.DataFrame) -> pl.Series:
        until = {
            key: erased.last_ts if erased.state == FORMER else _FOR_EVER
            for key, erased in self.states.items()
        }
        replayed = self._came_before_its_tombstone(events)
        sent_since = ~replayed & (events["ts"] <= _look_up(events["run_id"], until))
        for run_id in events["run_id"].filter(sent_since).unique().head(10):
            _warn_once(run_id)
        keys = events.select("run_id", "emitter", "seq")
        erased = [(row.run_id, row.emitter, row.number) for row in self._of("event")]
        marks = pl.DataFrame(erased, keys.schema, orient="row").with_columns(erased=True)
        marked = keys.join(marks, on=keys.columns, how="left", maintain_order="left")["erased"]
        return replayed | sent_since | marked.is_not_null()

    def _blank_copies(self, of_these: pl.Series) -> None:
        events = self.batch.events
        is_copy = of_these & events.select(_IS_COPY.fill_null(False)).to_series()
        if is_copy.any():
            pattern, kept = record_copies.REDCAP_DATA
            data = col("data").str.replace(pattern, kept.replace(r"\1", "${1}"))
            self.batch.events = events.with_columns(
                message=pl.when(is_copy).then(pl.lit(record_copies.BLANK)).otherwise("message"),
                data=pl.when(is_copy, _IS_REDCAPS).then(data).otherwise("data"),
            )


def _look_up(keys: pl.Series, times: dict[str, int]) -> pl.Series:
    """Each key's time, or one before all others."""
    return keys.replace_strict(times, default=-_FOR_EVER, return_dtype=pl.Int64)


@lru_cache(1000)
def _warn_once(run_id: str) -> None:
    log.warning("the run %a was erased or has expired, so what is still sent of it is not stored", run_id)
