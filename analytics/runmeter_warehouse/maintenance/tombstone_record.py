"""Write the tombstones of one record's changes, and find what still mentions it.

The values go to ClickHouse only as parameters of queries that it does not log.
"""

import json
import re
from typing import Annotated, Any

from msgspec import Meta, Struct

from runmeter_warehouse import catalog
from runmeter_warehouse.connection import Row, Warehouse
from runmeter_warehouse.maintenance import tombstones
from runmeter_warehouse.maintenance.dead_letters import tombstone_dead_letters
from runmeter_warehouse.maintenance.payload_search import holds_copy, named_run, record_test
from runmeter_warehouse.maintenance.record_copies import copies_sql, tombstone_copies
from runmeter_warehouse.tables import literal_lists

NAMED_RUNS = 10
_UNNAMED_OBJECTS = ("summary", "result")  # runmeter's words, which the input itself lacks


class Record(Struct, forbid_unknown_fields=True):
    """Known by the exact values of top-level fields or, with `anywhere`, as loosely as a search finds it."""

    fields: Annotated[dict[str, str], Meta(min_length=1, max_length=20)]
    object: str | None = None
    anywhere: bool = False


class Mentions(Struct):
    """Texts that jobs wrote themselves, and that have the record's values."""

    log_lines: int
    others: int  # endings, parameters, journal entries and other records
    runs: int
    run_ids: list[str]  # the first few


class _Query:
    """Collects the parameters of one query."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}

    def bind(self, value: object, kind: str = "String") -> str:
        self.values[name := f"p{len(self.values)}"] = value
        return f"{{{name}:{kind}}}"

    def run(self, warehouse: Warehouse, sql: str) -> list[Row]:
        with warehouse.long_timeout_client() as client:
            return list(client.query(sql, self.values, settings={"log_queries": 0}).named_results())


def find_changes(warehouse: Warehouse, record: Record) -> list[Row]:
    """Each with the `seqs` of its events."""
    query, condition = _Query(), _searched if record.anywhere else _exact
    matches = " AND ".join(condition(query, record.object, *field) for field in record.fields.items())
    return query.run(
        warehouse,
        f"""SELECT DISTINCT run_id, emitter, seqs FROM (
            SELECT run_id, emitter, toString(label) AS object, [seq] AS seqs, assumeNotNull(data) AS record
            FROM events WHERE kind = 'summary' AND count IS NULL
            UNION ALL
            SELECT run_id, emitter, toString(label), groupArray(seq),
                arrayStringConcat(arraySort(groupArray((coalesce(order, seq), assumeNotNull(data)))).2)
            FROM events FINAL WHERE kind = 'summary' AND count IS NOT NULL
            GROUP BY run_id, label, emitter, part)
        WHERE {matches}""",
    )


def tombstone_changes(warehouse: Warehouse, record: Record) -> int:
    """With their copies, and the dead letters that hold them. Returns how many changes."""
    changes = find_changes(warehouse, record)
    events = [(change["run_id"], change["emitter"], seq) for change in changes for seq in change["seqs"]]
    for keys in literal_lists(events):
        tombstone_copies(warehouse, f"(run_id, emitter, seq) IN {keys}")
    tombstones.write_tombstones(warehouse, "copies", _runs_with_stray_copies(warehouse, record))
    _tombstone_dead_letters(warehouse, record)
    now = tombstones.now()
    tombstones.write(warehouse, [tombstones.Tombstone("event", *key, now) for key in events])
    return len(changes)


def is_stored(warehouse: Warehouse, record: Record) -> bool:
    """Whether any change of it is left, or any copy."""
    return bool(find_changes(warehouse, record) or _runs_with_stray_copies(warehouse, record))


def find_mentions(warehouse: Warehouse, record: Record) -> Mentions:
    query = _Query()
    words = [
        rf"(?:^|[^\pL\pN]|\\[nrt]){_spellings(value)}(?:$|[^\pL\pN])" for value in record.fields.values()
    ]
    found = " AND ".join(f"match(text, {query.bind(word)})" for word in words)
    [row] = query.run(
        warehouse,
        f"""WITH concat(ifNull(message, ''), ' ', ifNull(data, '')) AS text
        SELECT countIf(kind = 'log') AS log_lines, countIf(kind != 'log') AS others,
            uniqExact(run_id) AS runs, arraySort(groupUniqArray({NAMED_RUNS})(run_id)) AS run_ids
        FROM events FINAL WHERE {found}""",
    )
    return Mentions(**row)


def _runs_with_stray_copies(warehouse: Warehouse, record: Record) -> list[Row]:
    """A copy may be all that is left, if its summary was refused or never arrived."""
    query = _Query()
    patterns = [
        rf'"{_spellings(name)}"\s*:\s*(?:"{_spellings(value)}"|{_spellings(value)}\s*[,}}])'
        for name, value in record.fields.items()
    ]
    if name := _name_in_input(record):
        patterns.append(f'"{_spellings(name)}"')
    found = " AND ".join(f"match(text, {query.bind(pattern)})" for pattern in patterns)
    return query.run(warehouse, f"SELECT DISTINCT run_id FROM {copies_sql()} WHERE {found}")


def _tombstone_dead_letters(warehouse: Warehouse, record: Record) -> None:
    holds_record = record_test(record.fields, _name_in_input(record), record.anywhere)
    with_copies = {row.run_id for row in tombstones.read(warehouse, "subject = 'copies'")}

    def is_erased(row: Row) -> bool:
        payload = row["payload"]
        is_copy = holds_copy(payload) and named_run(payload) in with_copies
        return is_copy or holds_record(payload) or holds_record(row.get("reason", "").encode())

    tombstone_dead_letters(warehouse, is_erased)


def _name_in_input(record: Record) -> str | None:
    """A table that was nested in a summary has its path as its object."""
    return None if record.object in (None, *_UNNAMED_OBJECTS) else str(record.object).rpartition(".")[2]


def _spellings(text: str) -> str:
    """A pattern for the text as it stands, and as JSON writers escape it."""
    spelt = {text, *(json.dumps(text, ensure_ascii=only)[1:-1] for only in (True, False))}
    return "(?:" + "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", form) for form in sorted(spelt)) + ")"


def _exact(query: _Query, object_name: str | None, name: str, value: str) -> str:
    at = f"record, {query.bind(name)}"
    text = f"if(JSONType({at}) = 'String', JSONExtractString({at}), JSONExtractRaw({at}))"
    of_object = f" AND object = {query.bind(object_name)}" if object_name else ""
    return f"JSONHas({at}) AND {text} = {query.bind(value)}{of_object}"


def _searched(query: _Query, object_name: str | None, name: str, value: str) -> str:
    wanted = {"object": object_name, "field": name, "value": value, "limit": 2**32 - 1}
    search = catalog.substitute(
        "change_search", lambda parameter, kind: query.bind(wanted.get(parameter), kind)
    )
    key = "(run_id, sipHash128(assumeNotNull(object), record))"
    return f"{key} IN (SELECT {key} FROM ({search}))"
