"""What Replicated tables do differently, as far as the embedded engine can show it."""

from contextlib import closing

from runmeter_common.settings import Settings
from runmeter_streams.write.rebuild import rebuild
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.migrate import migrate
from runmeter_warehouse.tables import data_tables
from tests.support.samples import a_run, everything
from tests.support.store import put


def test_a_rebuild_is_not_dropped_as_a_repeated_insert(clickhouse):
    with closing(Warehouse(Settings({"CLICKHOUSE": clickhouse}))) as warehouse:
        migrate(warehouse)
        with warehouse.client() as client:
            for table in data_tables(warehouse):  # Replicated tables remember their blocks by default
                client.command(f"ALTER TABLE {table} MODIFY SETTING non_replicated_deduplication_window = 99")
        put(warehouse, a_run("twice"))
        before = everything(warehouse.select)
        for _ in range(2):
            rebuild(warehouse, ["twice"])
            assert everything(warehouse.select) == before
