"""Rows as typed records, for callers that read and write many small ones."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import msgspec

from runmeter_warehouse.catalog import named_query
from runmeter_warehouse.connection import JSON_OUTPUT, Warehouse
from runmeter_warehouse.tables import parameter_lists

T = TypeVar("T")

_WRITING = {"date_time_input_format": "best_effort", "input_format_json_named_tuples_as_objects": 0}


def read(warehouse: Warehouse, record: type[T], query: str, /, **parameters: Any) -> list[T]:
    with warehouse.client() as client:
        lines = client.raw_query(named_query(query), parameters, JSON_OUTPUT, "JSONEachRow")
    return msgspec.json.Decoder(record).decode_lines(lines)


def look_up(
    warehouse: Warehouse, record: type[T], query: str, keys: Iterable[str], /, **parameters: Any
) -> list[T]:
    """Run a query that takes `keys`, as many times as their number needs."""
    return [
        row
        for some in parameter_lists(sorted(keys))
        for row in read(warehouse, record, query, keys=some, **parameters)
    ]


def write(warehouse: Warehouse, table: str, records: Sequence[object]) -> None:
    if records:
        lines = msgspec.json.Encoder().encode_lines(records)
        with warehouse.writing(), warehouse.client() as client:
            client.raw_insert(table, insert_block=lines, settings=_WRITING, fmt="JSONEachRow")
