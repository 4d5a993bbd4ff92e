"""Stored dead letters. Their table is `refusals`."""

from collections.abc import Callable, Iterator, Sequence

from runmeter_warehouse.connection import Row, Warehouse
from runmeter_warehouse.maintenance.payload_search import payload_key
from runmeter_warehouse.maintenance.tombstones import write_tombstones
from runmeter_warehouse.tables import literal_lists

# The `source` of a run that the watch could not judge, and of a message that a destination refused.
WATCH_SOURCES = ("watch", "outbox")
_BYTES_AT_ONCE = 8 * 2**20


def count_dead_letters(warehouse: Warehouse) -> int:
    return int(warehouse.select("SELECT uniqExact(id) AS total FROM refusals")[0]["total"])


def latest_dead_letters(warehouse: Warehouse, limit: int) -> list[Row]:
    return warehouse.select(
        "SELECT id, received_at, origin, reason FROM refusals FINAL "
        f"ORDER BY received_at DESC, id LIMIT {limit:d}"
    )


def tombstone_dead_letters(warehouse: Warehouse, is_erased: Callable[[Row], bool]) -> None:
    """Erase those that pass this test, whenever their payloads arrive."""
    stored = (row for share in read_dead_letters(warehouse, None) for row in share)
    keys = [{"number": payload_key(row["payload"])} for row in stored if is_erased(row)]
    write_tombstones(warehouse, "payload", keys)


def read_dead_letters(warehouse: Warehouse, ids: Sequence[int] | None) -> Iterator[list[Row]]:
    """These or all, a bounded share at a time, with payloads as bytes and times in microseconds."""
    scopes = ["1"] if ids is None else [f"id IN {some}" for some in literal_lists(ids)]
    shares = [
        share["ids"]
        for scope in scopes
        for share in warehouse.select(f"""
            SELECT groupArray(id) AS ids FROM (
                SELECT id, sum(length(payload) + 1000) OVER (ORDER BY id) AS reached
                FROM refusals FINAL WHERE {scope})
            GROUP BY intDiv(reached, {_BYTES_AT_ONCE})""")
    ]
    for some in (some for share in shares for some in literal_lists(share)):
        with warehouse.client() as client:
            answer = client.query(
                "SELECT id, origin, reason, payload, source, arrival_key, position, "
                "toUnixTimestamp64Micro(r.received_at) AS received_at "
                f"FROM refusals AS r FINAL WHERE id IN {some}",
                column_formats={"payload": "bytes"},
            )
            rows = list(answer.named_results())
        yield rows
