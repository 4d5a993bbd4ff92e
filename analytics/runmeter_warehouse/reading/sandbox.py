"""Run a user's SQL so that it can only read runmeter's data, within limits.

`readonly=1` alone still lets a query read and write files. So the query is parsed and checked,
then runs as a subquery, where it can have no outfile, on a connection with no file access.
"""

import re
import threading
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import msgspec
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import DatabaseError

from runmeter_warehouse.connection import JSON_OUTPUT, SESSION_SETTINGS, Warehouse
from runmeter_warehouse.errors import QueryError, WarehouseError, wrap_errors
from runmeter_warehouse.reading.memory_budget import MAX_ANSWER_BYTES, MemoryBudget

MAX_QUERY_BYTES = 60_000
QUERIES_AT_ONCE = 4
TURN_WAIT_S = 5
HARMLESS_TABLE_FUNCTIONS = {
    "numbers",
    "numbers_mt",
    "zeros",
    "values",
    "view",
    "generateseries",
    "generate_series",
    "format",
    "null",
}
# The embedded engine holds nothing but runmeter's data, so its catalogue gives nothing else away.
EMBEDDED_CATALOGUE = {"system.tables", "system.columns", "system.parts"}
HARMLESS_TABLES = {"system.one", "system.numbers", "system.functions"}
_READS_ELSEWHERE = ("dict", "joinget", "catboost", "hascolumnintable", "ai", "getserversetting", "getmacro")
_NODE = re.compile(r"^ *(\w+)(?: (.*?))?(?: \((?:alias|children) .*)?$", re.MULTILINE)
# What an error says of the driver, and of the statement that only parses the user's.
_WRAPPING = re.compile(r"^.*?DB::Exception: |:? In scope SELECT formatQuerySingleLine\(.*", re.DOTALL)
_turns = threading.Semaphore(QUERIES_AT_ONCE)


class Column(msgspec.Struct):
    name: str
    type: str


class Answer(msgspec.Struct):
    meta: list[Column]
    data: list[dict[str, Any]]


def run_sql(
    warehouse: Warehouse, sql: str, budget: MemoryBudget | None = None, *, limit: int | None = None
) -> Answer:
    """Returns `limit` rows at most. Raises QueryError, or WarehouseError if ClickHouse is away or busy."""
    if len(sql.encode()) > MAX_QUERY_BYTES:
        raise QueryError(f"the query is over the limit of {MAX_QUERY_BYTES:,} bytes")
    if not _turns.acquire(timeout=TURN_WAIT_S):
        raise WarehouseError(f"{QUERIES_AT_ONCE} queries are already running; try again")
    try:
        return _answer(warehouse, sql, budget or MemoryBudget(), limit)
    finally:
        _turns.release()


def _answer(warehouse: Warehouse, sql: str, budget: MemoryBudget, limit: int | None) -> Answer:
    with wrap_errors():
        client = _restricted_client(warehouse, budget)
    try:
        with budget.querying(), wrap_errors(), closing(client):
            query = _checked(warehouse, client, sql, limit)
            most = min(MAX_ANSWER_BYTES, budget.left)
            # Without the wait, a server that fails midway has already answered 200.
            with client.raw_stream(query, None, {"wait_end_of_query": 1}, "JSON") as stream:
                text = stream.read(most + 1)
            if len(text) > most:
                raise budget.exceeded(f"its answer is over {most // 2**20} MiB")
            budget.spend(sum(map(text.count, b",[{")), len(text))
            return msgspec.json.decode(text, type=Answer)
    except WarehouseError as error:
        raise QueryError(_WRAPPING.sub("", str(error))) from error


def _restricted_client(warehouse: Warehouse, budget: MemoryBudget) -> Client:
    settings = {**SESSION_SETTINGS, **budget.limits(warehouse.embedded), **JSON_OUTPUT}
    if not warehouse.embedded:
        return warehouse.connect(
            url=warehouse.settings.clickhouse_reader, settings={**settings, "readonly": 1}
        )
    options = {**settings, "restrict_local_filesystem_access": 1, "readonly": 1}
    return warehouse.connect(settings={}, chdb_options=options)


def _checked(warehouse: Warehouse, client: Client, sql: str, limit: int | None) -> str:
    # As ClickHouse formats it: one statement with no comments, so it cannot break out of its brackets.
    query: str = client.query("SELECT formatQuerySingleLine({sql:String})", {"sql": sql}).result_rows[0][0]
    if query == "SHOW TABLES":
        return "SELECT name FROM system.tables WHERE database = currentDatabase() ORDER BY name"
    if re.fullmatch(r"DESCRIBE TABLE \w+", query):
        return query
    if not query.lstrip("(").startswith(("SELECT ", "WITH ")):
        raise QueryError("only SELECT, SHOW TABLES and DESCRIBE of a view are allowed")
    query = f"SELECT * FROM ({query})" + ("" if limit is None else f" LIMIT {limit:d}")
    try:
        tree = client.raw_query(f"EXPLAIN AST {query}", fmt="TabSeparatedRaw")
    except DatabaseError as error:
        raise QueryError("INTO OUTFILE and FORMAT are not allowed: a query can only return rows") from error
    if problem := next(_problems(warehouse, client, tree.decode(errors="replace")), None):
        raise QueryError(f"{problem} is not allowed: a query can only read runmeter's data")
    return query


def _problems(warehouse: Warehouse, client: Client, tree: str) -> Iterator[str]:
    def names(table: str) -> set[str]:
        return {name for (name,) in client.query(f"SELECT name FROM system.{table}").result_rows}

    functions = {name.lower() for name in names("table_functions")} - HARMLESS_TABLE_FUNCTIONS
    databases = (names("databases") | {"system"}) - {warehouse.database}
    tables = HARMLESS_TABLES | (EMBEDDED_CATALOGUE if warehouse.embedded else set())
    for node, name in _NODE.findall(tree):
        if node == "Set":
            yield "SETTINGS"
        elif node == "Function" and (name.lower() in functions or name.lower().startswith(_READS_ELSEWHERE)):
            yield f"{name}()"
        elif (
            node.endswith("Identifier")
            and "." in name
            and name.split(".")[0] in databases
            and name not in tables
        ):
            yield name
