"""Remove the embedded store's replaced parts at once, since they still hold what was erased.

They are otherwise kept for a while, so that the write guard can fall back on them.
"""

import threading
import time

from clickhouse_connect.driver import Client

from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.errors import WarehouseError
from runmeter_warehouse.migrate import OLD_PARTS_LIFETIME_S
from runmeter_warehouse.tables import data_tables, select_ids

TIMEOUT_S = 60  # a query holds the parts that it reads, for 30 s at most
_HERE = "database = currentDatabase()"
_one_at_a_time = threading.Lock()


def drop_old_parts(warehouse: Warehouse) -> None:
    """Returns once they are gone. A ClickHouse server is left to remove its own."""
    if not warehouse.embedded:
        return
    with _one_at_a_time, warehouse.client() as client:
        for table in data_tables(warehouse):
            client.command(f"SYSTEM WAIT LOADING PARTS {table}")
        # Parts that were cut short by a full disk, and set aside.
        for table in select_ids(warehouse, f"SELECT table FROM system.detached_parts WHERE {_HERE}"):
            client.command(
                f"ALTER TABLE {table} DROP DETACHED PARTITION ALL", settings={"allow_drop_detached": 1}
            )
        old, deadline = _old_parts(warehouse), time.monotonic() + TIMEOUT_S
        while old:
            for table in sorted({table for table, _ in old}):
                _clean_up(warehouse, client, table)
            if old := old & _old_parts(warehouse):
                if time.monotonic() > deadline:
                    raise WarehouseError(
                        "the rows are erased, but a backup or a query is still reading the files that held "
                        "them. Those go when it ends: run this again to make sure"
                    )
                time.sleep(0.5)


def restore_lifetimes(warehouse: Warehouse) -> None:
    """For a process that was killed in `drop_old_parts`."""
    if warehouse.embedded:
        shortened = (
            f"SELECT name FROM system.tables WHERE {_HERE} AND engine_full LIKE '%parts_lifetime = 0%'"
        )
        with _one_at_a_time, warehouse.client() as client:
            for table in select_ids(warehouse, shortened):
                _set_lifetime(warehouse, client, table, OLD_PARTS_LIFETIME_S)


def _old_parts(warehouse: Warehouse) -> set[tuple[str, str]]:
    # Naming `_state` also lists the parts that are being deleted.
    query = f"SELECT (table, name) FROM system.parts WHERE {_HERE} AND _state IN ('Outdated', 'Deleting')"
    return set(select_ids(warehouse, query))


def _clean_up(warehouse: Warehouse, client: Client, table: str) -> None:
    """While nothing merges, and only once the guard has found every earlier write whole."""
    client.command(f"SYSTEM STOP MERGES {table}")
    try:
        with warehouse.writing():
            while warehouse.select(f"SELECT 1 FROM system.merges WHERE {_HERE} AND table = '{table}'"):
                time.sleep(0.01)
        try:
            _set_lifetime(warehouse, client, table, 0)
            # There is no such partition, but dropping one also removes the parts that are due.
            client.command(f"ALTER TABLE {table} DROP PARTITION ID '{2**31 - 1}'")
        finally:
            _set_lifetime(warehouse, client, table, OLD_PARTS_LIFETIME_S)
    finally:
        client.command(f"SYSTEM START MERGES {table}")


def _set_lifetime(warehouse: Warehouse, client: Client, table: str, seconds: int) -> None:
    with warehouse.altering():
        client.command(f"ALTER TABLE {table} MODIFY SETTING old_parts_lifetime = {seconds}")
