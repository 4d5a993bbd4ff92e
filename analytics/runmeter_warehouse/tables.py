"""The tables that hold data: naming many of their rows in a statement, and rewriting them."""

from collections.abc import Iterable, Iterator
from typing import Any

from clickhouse_connect.driver.binding import format_query_value

from runmeter_warehouse.connection import Warehouse

DERIVED_TABLES = ("run_index", "step_folds", "meter_folds")  # all that they hold can be made from `events`
_PARAMETER_BYTES = 60_000  # a server takes 128 KiB in one parameter, and escaping may double a text
_LITERAL_BYTES = 700_000  # Keeper holds a replicated mutation in one node, of 1 MB at most


def data_tables(warehouse: Warehouse) -> dict[str, list[str]]:
    """Each table's stored columns."""
    rows = warehouse.select("""
        SELECT table, groupArray(name) AS columns FROM system.columns
        WHERE database = currentDatabase() AND default_kind IN ('', 'DEFAULT') AND table != 'migrations'
            AND table IN (
                SELECT name FROM system.tables
                WHERE database = currentDatabase() AND engine LIKE '%MergeTree')
        GROUP BY table ORDER BY table""")
    return {row["table"]: row["columns"] for row in rows}


def literal_lists(values: Iterable[Any]) -> Iterator[str]:
    """The values as SQL lists. A mutation that read them from a table could differ between replicas."""
    literals = (str(format_query_value(value)) for value in values)
    return (f"[{','.join(some)}]" for some in _split(literals, _LITERAL_BYTES))


def parameter_lists(texts: Iterable[str]) -> Iterator[list[str]]:
    """The distinct texts, in lists that each fit one parameter of a query."""
    return _split(dict.fromkeys(texts), _PARAMETER_BYTES)


def _split(texts: Iterable[str], most_bytes: int) -> Iterator[list[str]]:
    some: list[str] = []
    size = 0
    for text in texts:
        some.append(text)
        if (size := size + len(text.encode()) + 4) > most_bytes:
            yield some
            some, size = [], 0
    if some:
        yield some


def moment(microseconds: int) -> str:
    return f"fromUnixTimestamp64Micro({microseconds:d}, 'UTC')"


def select_ids(warehouse: Warehouse, query: str) -> list[Any]:
    """The distinct values of a query's one column, in order."""
    with warehouse.client() as client:
        return sorted({value for (value,) in client.query(query).result_rows})


def mutate(warehouse: Warehouse, table: str, change: str, condition: str) -> bool:
    """Rewrite the parts that hold such rows, and say if there were any. `DELETE FROM` would only hide them.

    ClickHouse keeps the statement, so name rows by their ids or hashes, and never by what is erased.
    """
    if not warehouse.select(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1"):
        return False
    with warehouse.altering(), warehouse.long_timeout_client() as client:
        client.command(f"ALTER TABLE {table} {change} WHERE {condition}", settings={"mutations_sync": 2})
    return True


def mutate_by_key(
    warehouse: Warehouse, table: str, change: str, key: str, condition: str, recheck: str = "1"
) -> bool:
    """Find the keys of the rows that meet `condition`, then `mutate` all rows that have those keys.

    So `condition` may read other tables. `recheck` must hold too, both times. Returns whether any was found.
    """
    keys = select_ids(warehouse, f"SELECT {key} FROM {table} WHERE ({condition}) AND ({recheck})")
    for some in literal_lists(keys):
        mutate(warehouse, table, change, f"{key} IN {some} AND ({recheck})")
    return bool(keys)
