"""Remove runs for good."""

import time
from collections.abc import Sequence

import pyarrow as pa

from runmeter_warehouse.connection import Warehouse

RUN_TABLES = ("run_folds", "step_folds", "meter_folds", "events")


def erase_runs(warehouse: Warehouse, run_ids: Sequence[str]) -> None:
    """Events received until now stay erased if a topic is replayed. Events sent afterwards are stored."""
    now = time.time_ns() // 1000
    erased_at = pa.array([now] * len(run_ids), pa.timestamp("us", "UTC"))
    warehouse.insert("erasures", pa.table({"run_id": pa.array(run_ids, pa.string()), "erased_at": erased_at}))
    with warehouse.client() as client:
        for table in RUN_TABLES:
            client.command(
                f"DELETE FROM {table} WHERE run_id IN "
                f"(SELECT run_id FROM erasures WHERE erased_at = fromUnixTimestamp64Micro({now}))",
                settings={"allow_nondeterministic_mutations": 1},
            )
