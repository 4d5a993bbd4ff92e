"""Bring a store up to date. Every statement can be repeated, so this is safe to interrupt or to race."""

import graphlib
import re
from contextlib import closing
from pathlib import Path
from string import Template

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.binding import quote_identifier

from runmeter.settings import SettingError
from runmeter_schemas.identity import content_id
from runmeter_warehouse.connection import Warehouse, explained

MIGRATIONS = Path(__file__).with_name("migrations")
VIEWS = Path(__file__).with_name("views")
# ClickHouse syncs neither new parts nor merged ones by default.
SYNCED = "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1"


def migrate(warehouse: Warehouse) -> list[str]:
    """Returns the names of the migrations that were applied."""
    with explained(), closing(warehouse.connect(database="system")) as client:
        name = quote_identifier(warehouse.database)
        if not client.command(f"EXISTS DATABASE {name}"):
            client.command(f"CREATE DATABASE IF NOT EXISTS {name}")
    with warehouse.client() as client:
        _run_script(client, MIGRATIONS / "ledger.sql")
        done = {name for (name,) in client.query("SELECT name FROM migrations").result_rows}
        scripts = {path.stem: path for path in sorted(MIGRATIONS.glob("[0-9]*.sql"))}
        if unknown := sorted(name for name in done - scripts.keys() if name[0].isdigit()):
            raise SettingError(
                f"a newer runmeter wrote this store (migration {unknown[-1]}): upgrade this one"
            )
        pending = [name for name in scripts if name not in done]
        for name in pending:
            _run_script(client, scripts[name])
            client.insert("migrations", [[name]], ["name"])
        _replace_views(client, done)
    return pending


def store_id(warehouse: Warehouse) -> str:
    """Tells this store from any other, for as long as it exists."""
    with warehouse.client() as client:
        return str(client.command("SELECT argMin(id, (applied_at, id)) FROM migrations"))


def _run_script(client: Client, path: Path) -> None:
    script = Template(path.read_text(encoding="utf-8")).safe_substitute(synced=SYNCED)
    for statement in re.split(r";\s*$", script, flags=re.MULTILINE):
        if statement.strip():
            client.command(statement)


def _replace_views(client: Client, done: set[str]) -> None:
    """Views hold no data, so they are replaced whole. A set that was applied before is never put back."""
    views = {path.stem: path.read_text(encoding="utf-8") for path in sorted(VIEWS.glob("*.sql"))}
    version = f"views_{content_id(*views, *views.values())}"
    if version in done:
        return
    reads = {name: views.keys() & re.findall(r"(?:FROM|JOIN)\s+(\w+)", sql) for name, sql in views.items()}
    for name in graphlib.TopologicalSorter(reads).static_order():
        client.command(f"CREATE OR REPLACE VIEW {name} AS\n{views[name]}")
    client.insert("migrations", [[version]], ["name"])
