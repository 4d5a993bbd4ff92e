"""A backup is a zip file: `manifest.json`, and each table in ClickHouse's Native format.

Every table tolerates the same row twice, so a backup needs no pause and a restore can be repeated.
"""

import shutil
import zipfile
import zlib
from datetime import UTC, datetime
from typing import IO, cast

import msgspec
from clickhouse_connect.driver.binding import quote_identifier

from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.migrate import applied_migrations, known_migrations, migrate
from runmeter_warehouse.tables import data_tables

FORMAT = 1
MANIFEST = "manifest.json"
# The reverse of the order of writing, so that no table claims what a later one lacks.
_READ_FIRST = ["progress", "watch_state"]
_READ_LAST = ["run_folds", "meter_folds", "step_folds", "events", "refusals", "tombstones"]


class BackupError(Exception):
    """The file cannot be restored, and the store was left as it was."""


class Manifest(msgspec.Struct):
    format: int
    made_at: datetime
    migrations: list[str]
    tables: dict[str, list[str]]  # with their columns, in the order in which they were read


def back_up(warehouse: Warehouse, file: IO[bytes]) -> None:
    columns = data_tables(warehouse)
    others = sorted(columns.keys() - {*_READ_FIRST, *_READ_LAST})
    tables = {table: columns[table] for table in (*_READ_FIRST, *others, *_READ_LAST) if table in columns}
    manifest = Manifest(FORMAT, datetime.now(UTC), applied_migrations(warehouse), tables)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for table, names in tables.items():
            query = f"SELECT {', '.join(map(quote_identifier, names))} FROM {quote_identifier(table)}"
            with (
                warehouse.long_timeout_client() as client,
                # Without the wait, a server that fails midway has already answered 200.
                cast(IO[bytes], client.raw_stream(query, None, {"wait_end_of_query": 1}, "Native")) as rows,
                archive.open(f"{table}.native", "w", force_zip64=True) as member,
            ):
                shutil.copyfileobj(rows, member, 2**20)
        archive.writestr(MANIFEST, msgspec.json.encode(manifest))


def restore(warehouse: Warehouse, file: IO[bytes]) -> Manifest:
    """Add a backup's rows to the store. The store keeps its own id, and so its own place in Kafka."""
    with _open_whole(file) as archive:
        manifest = _manifest(archive)
        migrate(warehouse, only=manifest.migrations)
        if applied_migrations(warehouse) != manifest.migrations:
            raise BackupError(
                "an older runmeter wrote this backup, so it needs a new, empty store, which is then upgraded"
            )
        for table, names in reversed(manifest.tables.items()):
            if archive.getinfo(member := f"{table}.native").file_size:
                with (
                    warehouse.writing(),
                    warehouse.long_timeout_client() as client,
                    archive.open(member) as rows,
                ):
                    chunks = (chunk for chunk in iter(lambda: rows.read(2**20), b""))
                    client.raw_insert(quote_identifier(table), names, chunks, fmt="Native")
    migrate(warehouse)
    return manifest


def _open_whole(file: IO[bytes]) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(file)
        if damaged := archive.testzip():
            raise BackupError(f"the backup is damaged, in {damaged}")
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise BackupError(f"this is not a whole runmeter backup ({error})") from error
    return archive


def _manifest(archive: zipfile.ZipFile) -> Manifest:
    try:
        manifest = msgspec.json.decode(archive.read(MANIFEST), type=Manifest)
    except (KeyError, msgspec.DecodeError) as error:
        raise BackupError(f"this is not a runmeter backup: it has no valid {MANIFEST}") from error
    if manifest.format > FORMAT or set(manifest.migrations) - known_migrations().keys():
        raise BackupError("a newer runmeter wrote this backup: upgrade this one")
    return manifest
