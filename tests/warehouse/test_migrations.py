import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from runmeter_common.settings import SettingError, Settings
from runmeter_warehouse import migrate as migrations
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.errors import WarehouseError
from runmeter_warehouse.migrate import known_migrations, migrate, statements, store_id
from tests.support.samples import SHAPE
from tests.support.store import rows


@pytest.fixture
def fresh(clickhouse_front, unique):
    with closing(Warehouse(Settings({"CLICKHOUSE": f"{clickhouse_front.url}/{unique}"}))) as warehouse:
        yield warehouse


def test_migrating_survives_a_failure_at_every_stage_and_then_a_race(fresh, clickhouse_front, warehouse):
    try:
        for stage in ("EXISTS meter_folds", "INSERT INTO .?migrations", "EXISTS retention", "VIEW runs AS"):
            clickhouse_front.fault(refuse=stage)
            with pytest.raises(WarehouseError, match="on purpose"):
                migrate(fresh)
    finally:
        clickhouse_front.fault()
    first_id = store_id(fresh)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(migrate, [fresh] * 3))
    assert sorted(rows(fresh, SHAPE)) == sorted(rows(warehouse, SHAPE))
    assert (migrate(fresh), store_id(fresh)) == ([], first_id)

    rows(fresh, "INSERT INTO migrations (name) SELECT '9999_future'")
    with pytest.raises(SettingError, match=r"a newer runmeter wrote this store \(migration 9999_future\)"):
        migrate(fresh)


def test_every_statement_can_be_repeated_and_has_a_replicated_form(warehouse):
    with warehouse.client() as client:
        for path in known_migrations().values():
            for statement in statements(path):
                client.command(statement)
            for statement in statements(path, replicated=True):
                parsed = client.query("SELECT formatQuery({sql:String})", {"sql": statement}).result_rows[0][
                    0
                ]
                assert not re.search(r"ENGINE = (?!Replicated)", parsed)


def test_an_old_clickhouse_is_refused_by_its_version(warehouse, monkeypatch):
    monkeypatch.setattr(migrations, "OLDEST_CLICKHOUSE", "99.1")
    with pytest.raises(SettingError, match=r"runmeter needs 99\.1 or later"):
        migrate(warehouse)


@pytest.mark.parametrize(
    "url", ["host:8123", "tcp://host:9000", "https://me:hid/den@host/db", "https://me:hid[@host"]
)
def test_a_bad_url_is_refused_without_quoting_it(url):
    with pytest.raises(SettingError, match="must look like") as caught:
        Warehouse(Settings({"CLICKHOUSE": url}))
    assert "hid" not in str(caught.value)
