"""Which runs have tombstones, kept in memory so that a batch need not ask the store about each."""

from weakref import WeakKeyDictionary

import polars as pl

from runmeter_warehouse.catalog import named_query
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.maintenance import tombstones
from runmeter_warehouse.maintenance.retention import BY_AGE
from runmeter_warehouse.maintenance.tombstones import OF_RUNS

_IDS_AT_ONCE = 500_000


class TombstoneIndex:
    """An unchanging summary of one version of the tombstones, which takes 8 bytes a run."""

    def __init__(self, warehouse: Warehouse, version: int) -> None:
        self.version = version
        self.by_age = {row.subject: row.through for row in tombstones.read(warehouse, f"subject IN {BY_AGE}")}
        [totals] = warehouse.query("tombstone_totals")
        self.is_empty = not totals["size"]
        self.aliases_until: int = totals["aliases"]
        slices = totals["size"] // _IDS_AT_ONCE + 1
        self._hashes = pl.concat(_hashes(warehouse, number, slices) for number in range(slices)).sort()

    def named(self, run_ids: pl.Series) -> list[str]:
        """Those that have tombstones, and once in a long while one that has none."""
        if self._hashes.is_empty():
            return []
        hashes = run_ids.hash()
        places = self._hashes.search_sorted(hashes).clip(upper_bound=len(self._hashes) - 1)
        return run_ids.filter(self._hashes[places] == hashes).drop_nulls().unique().to_list()


_indexes: WeakKeyDictionary[Warehouse, TombstoneIndex] = WeakKeyDictionary()


def current_index(warehouse: Warehouse) -> TombstoneIndex:
    """Costs one small query, unless tombstones have been written since the last call."""
    version, index = tombstones.version(warehouse), _indexes.get(warehouse)
    if index is None or index.version != version:
        index = _indexes[warehouse] = TombstoneIndex(warehouse, version)
    return index


def _hashes(warehouse: Warehouse, number: int, slices: int) -> pl.Series:
    parameters = {"subjects": list(OF_RUNS), "slices": slices, "number": number}
    with warehouse.client() as client:
        run_ids = client.query_arrow(named_query("tombstoned_runs"), parameters, use_strings=True)
    return pl.DataFrame(run_ids)["run_id"].hash()
