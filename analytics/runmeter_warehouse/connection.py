"""Connections to a ClickHouse server, or to the engine embedded in this process."""

import logging
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from queue import Empty, LifoQueue
from typing import Any
from urllib.parse import unquote, urlsplit

import clickhouse_connect
import filelock
import pyarrow as pa
from clickhouse_connect.driver import Client

from runmeter_common.settings import SettingError, Settings
from runmeter_warehouse.catalog import named_query
from runmeter_warehouse.errors import SetupError, StatementRefused, WarehouseError, wrap_errors
from runmeter_warehouse.write_guard import WriteGuard

Row = dict[str, Any]

# A server may have other defaults, and the views' results and the promise of a synced write rest on these.
SESSION_SETTINGS = {
    "async_insert": 0,
    "deduplicate_insert": "disable",  # replicas would drop a rebuild's rows as repeats of those it deleted
    "optimize_on_insert": 0,  # batches are already folded
    "join_use_nulls": 0,
    "implicit_select": 0,  # or `delete from runs` would be read as a SELECT of a column
    "enable_materialized_cte": 1,
    "session_timezone": "UTC",
    "max_query_size": 4 * 2**20,
}
JSON_OUTPUT = {
    "date_time_output_format": "iso",
    "output_format_json_quote_64bit_integers": 0,
    "output_format_json_validate_utf8": 1,
}
_ENGINE_OPTIONS = {"memory_worker_period_ms": 1000}  # its usual pace is most of an idle engine's work
_TEMP_FOLDER = "inserts"
_ROOM_TO_ALTER = 32 * 2**20
# The driver logs each failure that it also raises.
logging.getLogger("clickhouse_connect").setLevel(logging.ERROR)


class Warehouse:
    """Safe to share between threads: each call borrows a connection of its own."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.url = settings.clickhouse
        self.embedded = self.url is None
        self.folder = settings.home / "clickhouse"
        self._idle: LifoQueue[Client] = LifoQueue()
        _check_url("CLICKHOUSE", settings.clickhouse)
        _check_url("CLICKHOUSE_READER", settings.clickhouse_reader)
        self.database = unquote(urlsplit(self.url or "").path.strip("/")) or "runmeter"
        self._folder_lock = _claim(self.folder) if self.embedded else None
        self._guard = self._start_guard() if self.embedded else None

    def redirect_temp_files(self) -> None:
        """Keep this whole process's temporary files inside an embedded store. Call it at process start.

        The driver passes inserts through temporary files, which a kill would leave in a public folder.
        """
        if self.embedded:
            tempfile.tempdir = str(self.folder / _TEMP_FOLDER)

    def connect(self, *, url: str | None = None, **options: Any) -> Client:
        """A connection outside the pool, which the caller closes."""
        common: dict[str, Any] = {
            "database": self.database,
            "tz_mode": "aware",
            "show_clickhouse_errors": "scrub",
            "settings": SESSION_SETTINGS,
        }
        if self.embedded:
            engine: dict[str, Any] = {"path": str(self.folder), "chdb_options": _ENGINE_OPTIONS}
            return clickhouse_connect.get_client(interface="chdb", **engine | common | options)
        server: dict[str, Any] = {
            "dsn": url or self.url,
            # The driver ignores a URL's scheme, and would send the password in clear to most ports.
            "interface": urlsplit(url or self.url or "").scheme,
            "autogenerate_session_id": False,
            "connect_timeout": 5,
        }
        return clickhouse_connect.get_client(**server | common | options)

    def connect_bare(self) -> Client:
        """For before the database exists, or the server is known to have the settings."""
        url = self.url and urlsplit(self.url)._replace(path="").geturl()
        return self.connect(url=url, database=None, settings={})

    @contextmanager
    def client(self) -> Iterator[Client]:
        with wrap_errors():
            try:
                client = self._idle.get_nowait()
            except Empty:
                client = self.connect()
            try:
                yield client
            finally:
                self._idle.put(client)

    @contextmanager
    def long_timeout_client(self) -> Iterator[Client]:
        """For a statement over a whole table. Others give up on a server that is silent for five minutes."""
        timeout: dict[str, Any] = {} if self.embedded else {"send_receive_timeout": 12 * 3600}
        with wrap_errors(), closing(self.connect(**timeout)) as client:
            yield client

    def query(self, name: str, /, **parameters: Any) -> list[Row]:
        """Run `queries/<name>.sql`."""
        return self.select(named_query(name), **parameters)

    def select(self, sql: str, /, **parameters: Any) -> list[Row]:
        with self.client() as client:
            return list(client.query(sql, parameters).named_results())

    def insert(self, table: str, rows: pa.Table) -> None:
        """Returns once the rows are synced to disk."""
        if rows.num_rows:
            with self.writing(), self.client() as client:
                client.insert_arrow(table, rows)

    def check_writes(self, tables: Iterable[str]) -> None:
        """Raises SetupError if one of these tables refuses even a row that it already holds."""
        try:
            with self.writing(), self.client() as client:
                for table in tables:
                    client.command(f"INSERT INTO {table} SELECT * FROM {table} LIMIT 1")
        except StatementRefused as error:
            raise SetupError(str(error)) from error

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Around every statement that writes."""
        with wrap_errors(), self._guard.writing() if self._guard else nullcontext():
            yield

    @contextmanager
    def altering(self) -> Iterator[None]:
        """Around DDL and mutations. Their files have no older copy: one cut short would disable a table."""
        if self.embedded and shutil.disk_usage(self.folder).free < _ROOM_TO_ALTER:
            raise WarehouseError(f"the disk of {self.folder} is nearly full")
        with self.writing():
            yield

    def _start_guard(self) -> WriteGuard:
        with wrap_errors():
            client = self._guard_client = self.connect_bare()
            return WriteGuard(lambda sql: client.raw_query(sql).decode().splitlines())

    def close(self) -> None:
        if self._guard:
            self._guard.close()
            self._guard_client.close()
        while not self._idle.empty():
            self._idle.get().close()
        if self._folder_lock:
            self._folder_lock.release()


def _check_url(name: str, url: str | None) -> None:
    with suppress(ValueError):  # whose text may quote a password
        parts = urlsplit(url or "")
        if not url or (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
            return
    raise SettingError(
        f"RUNMETER_{name} must look like https://user:password@host:8443/database, "
        "with any of / ? # @ in the password percent-encoded"
    )


def _claim(folder: Path) -> filelock.BaseFileLock:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / "runmeter.lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise SettingError(
            f"another runmeter process has the embedded store in {folder} open. "
            "Stop it, or set RUNMETER_CLICKHOUSE to share a ClickHouse server"
        ) from None
    scratch = folder / _TEMP_FOLDER
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    return lock
