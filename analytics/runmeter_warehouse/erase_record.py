"""Find one record's changes, to erase them."""

import re
from typing import Annotated

from clickhouse_connect.driver.binding import format_query_value as quote
from msgspec import Meta, Struct

from runmeter_warehouse import catalog
from runmeter_warehouse.connection import Row, Warehouse
from runmeter_warehouse.erase import bury, bury_refusals


class Record(Struct, forbid_unknown_fields=True):
    """Known by the exact values of top-level fields or, with `anywhere`, as loosely as a search finds it."""

    fields: Annotated[dict[str, str], Meta(min_length=1, max_length=20)]
    object: str | None = None
    anywhere: bool = False


def find_changes(warehouse: Warehouse, record: Record) -> list[Row]:
    """Each with the `seqs` of its events."""
    condition = _searched if record.anywhere else _exact
    matches = " AND ".join(condition(record.object, *field) for field in record.fields.items())
    return warehouse.select(f"""
        SELECT DISTINCT run_id, emitter, seqs FROM (
            SELECT run_id, emitter, toString(label) AS object, [seq] AS seqs, assumeNotNull(data) AS record
            FROM events WHERE kind = 'summary' AND count IS NULL
            UNION ALL
            SELECT run_id, emitter, toString(label), groupArray(seq),
                arrayStringConcat(arraySort(groupArray((coalesce(order, seq), assumeNotNull(data)))).2)
            FROM events FINAL WHERE kind = 'summary' AND count IS NOT NULL
            GROUP BY run_id, label, emitter, part)
        WHERE {matches}""")


def bury_changes(warehouse: Warehouse, record: Record) -> int:
    """With the dead letters that hold them. The tombstones name events, so they keep none of the values."""
    changes = find_changes(warehouse, record)
    events = [
        {"run_id": change["run_id"], "emitter": change["emitter"], "number": seq}
        for change in changes
        for seq in change["seqs"]
    ]
    bury(warehouse, "event", events)
    # A record is a JSON value in a flat event, and escaped JSON text in a message.
    patterns = [
        rf'"{re.escape(name)}\\?"\s*:\s*(\\?")?{re.escape(value)}\s*[\\",}}]'
        for name, value in record.fields.items()
    ]
    patterns += ['"summary"', f'"{re.escape(record.object)}"' if record.object else ""]
    bury_refusals(warehouse, " AND ".join(f"match(payload, {quote(one)})" for one in patterns))
    return len(changes)


def _exact(object_name: str | None, name: str, value: str) -> str:
    at = f"record, {quote(name)}"
    text = f"if(JSONType({at}) = 'String', JSONExtractString({at}), JSONExtractRaw({at}))"
    of_object = f" AND object = {quote(object_name)}" if object_name else ""
    return f"JSONHas({at}) AND {text} = {quote(value)}{of_object}"


def _searched(object_name: str | None, name: str, value: str) -> str:
    wanted = {"object": object_name, "field": name, "value": value, "limit": 2**32 - 1}
    key = "(run_id, sipHash128(assumeNotNull(object), record))"
    return f"{key} IN (SELECT {key} FROM ({catalog.inline('change_search', wanted)}))"
