"""Bring a store up to date. Every statement can be repeated, so this is safe to interrupt or to race."""

import graphlib
import re
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from string import Template

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.binding import quote_identifier

from runmeter_common.settings import SettingError
from runmeter_schemas.identity import content_id
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.errors import wrap_errors

MIGRATIONS = Path(__file__).with_name("migrations")
VIEWS = Path(__file__).with_name("views")
RETIRED_VIEWS = ("run_lineage",)  # which earlier releases made
OLDEST_CLICKHOUSE = "26.3"  # the first with materialized CTEs, which `runs` uses
OLD_PARTS_LIFETIME_S = 15
TABLE_SETTINGS = (
    # ClickHouse syncs neither new parts nor merged ones by default.
    "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, "
    # Replaced parts stay long enough for the write guard to fall back on, and then erased data goes promptly.
    f"old_parts_lifetime = {OLD_PARTS_LIFETIME_S}, cleanup_delay_period = 5, max_cleanup_delay_period = 10, "
    "cleanup_delay_period_random_add = 1, max_suspicious_broken_parts_bytes = 1099511627776, "
    # Under load, merge ten parts at a time and not five, so that a row is rewritten fewer times.
    "merge_selector_base = 10, "
    # Otherwise each of a part's files has megabytes of buffers, however little it holds.
    "min_columns_to_activate_adaptive_write_buffer = 1"
)


def migrate(warehouse: Warehouse, only: Collection[str] | None = None) -> list[str]:
    """Returns the names of the migrations that were applied. With `only`, it stops short at those."""
    with wrap_errors(), closing(warehouse.connect_bare()) as client:
        require_version(client)
        name = quote_identifier(warehouse.database)
        if not client.command(f"EXISTS DATABASE {name}"):
            client.command(f"CREATE DATABASE IF NOT EXISTS {name}")
    with warehouse.client() as client:
        _run_script(client, MIGRATIONS / "ledger.sql")
        pending = [name for name in pending_migrations(warehouse) if only is None or name in only]
        for name in pending:
            with warehouse.altering():
                _run_script(client, known_migrations()[name])
            _note_applied(warehouse, name)
        if only is None:
            _replace_views(warehouse, client)
    return pending


def require_version(client: Client) -> None:
    if not client.min_version(OLDEST_CLICKHOUSE):
        raise SettingError(
            f"this is ClickHouse {client.server_version}; runmeter needs {OLDEST_CLICKHOUSE} or later"
        )


def known_migrations() -> dict[str, Path]:
    return {path.stem: path for path in sorted(MIGRATIONS.glob("[0-9]*.sql"))}


def applied_migrations(warehouse: Warehouse) -> list[str]:
    rows = warehouse.select("SELECT DISTINCT name FROM migrations WHERE match(name, '^[0-9]') ORDER BY name")
    return [row["name"] for row in rows]


def pending_migrations(warehouse: Warehouse) -> list[str]:
    applied, known = applied_migrations(warehouse), known_migrations()
    if unknown := [name for name in applied if name not in known]:
        raise SettingError(f"a newer runmeter wrote this store (migration {unknown[-1]}): upgrade this one")
    return [name for name in known if name not in applied]


def store_id(warehouse: Warehouse) -> str:
    """Tells this store from any other, for as long as it exists."""
    with warehouse.client() as client:
        return str(client.command("SELECT argMin(id, (applied_at, id)) FROM migrations"))


def statements(path: Path, replicated: bool = False) -> list[str]:
    script = Template(path.read_text(encoding="utf-8")).safe_substitute(common=TABLE_SETTINGS)
    if replicated:
        script = re.sub(r"ENGINE = (\w*MergeTree)", r"ENGINE = Replicated\1", script)
    return [statement for statement in re.split(r";\s*$", script, flags=re.MULTILINE) if statement.strip()]


def _run_script(client: Client, path: Path) -> None:
    # A Replicated database copies statements to every replica, but only Replicated tables copy rows.
    engine = client.command("SELECT engine FROM system.databases WHERE name = currentDatabase()")
    for statement in statements(path, replicated=engine == "Replicated"):
        client.command(statement)


def _replace_views(warehouse: Warehouse, client: Client) -> None:
    """Views hold no data, so they are replaced whole. A set that was applied before is never put back."""
    shared = _read_all(VIEWS / "shared")
    views = {name: Template(sql).safe_substitute(shared) for name, sql in _read_all(VIEWS).items()}
    version = f"views_{content_id(*views, *views.values())}"
    if client.command(f"SELECT count() FROM migrations WHERE name = '{version}'"):
        return
    reads = {name: views.keys() & re.findall(r"(?:FROM|JOIN)\s+(\w+)", sql) for name, sql in views.items()}
    with warehouse.altering():
        for name in graphlib.TopologicalSorter(reads).static_order():
            client.command(f"CREATE OR REPLACE VIEW {name} AS\n{views[name]}")
        for name in RETIRED_VIEWS:
            client.command(f"DROP VIEW IF EXISTS {name}")
    _note_applied(warehouse, version)


def _note_applied(warehouse: Warehouse, name: str) -> None:
    with warehouse.writing(), warehouse.client() as client:
        client.insert("migrations", [[name]], ["name"])


def _read_all(folder: Path) -> dict[str, str]:
    return {path.stem: path.read_text(encoding="utf-8").strip() for path in sorted(folder.glob("*.sql"))}
