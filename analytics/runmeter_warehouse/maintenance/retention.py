"""How many days each kind of data is kept, counted from its arrival: a job host's clock may be wrong."""

from functools import partial

from runmeter_warehouse.connection import Row, Warehouse
from runmeter_warehouse.maintenance import tombstones
from runmeter_warehouse.maintenance.dead_letters import tombstone_dead_letters
from runmeter_warehouse.maintenance.payload_search import holds_records
from runmeter_warehouse.maintenance.tombstone_runs import tombstone_runs_until

DAY_US = 86_400 * 10**6
# Each kind, and the subjects of its tombstones.
KINDS = {
    "runs": ["run"],
    "logs": ["log"],
    "changes": ["summary"],
    "journals": ["journal"],
    "samples": ["meter", "heartbeat"],
    "dead-letters": ["refusals"],
}
# The subjects whose one tombstone covers all that arrived up to its time.
BY_AGE = tuple(subject for kind, subjects in KINDS.items() if kind != "runs" for subject in subjects)


def policy(warehouse: Warehouse) -> dict[str, int | None]:
    """None keeps a kind for ever."""
    stored = {row["kind"]: row["days"] for row in warehouse.select("SELECT kind, days FROM retention FINAL")}
    return {kind: stored.get(kind) or None for kind in KINDS}


def keep(warehouse: Warehouse, kind: str, days: int | None) -> None:
    with warehouse.writing(), warehouse.client() as client:
        client.insert("retention", [[kind, days or 0]], ["kind", "days"])


def tombstone_expired(warehouse: Warehouse) -> None:
    """Up to a midnight, so that tables are rewritten once a day however often this is called."""
    for kind, days in policy(warehouse).items():
        if not days or (through := (tombstones.now() // DAY_US - days) * DAY_US) <= 0:
            continue
        if kind == "runs":
            tombstone_runs_until(warehouse, through)
            continue
        for subject in KINDS[kind]:
            if through > tombstones.latest(warehouse, subject):
                if kind == "changes":
                    tombstone_dead_letters(warehouse, partial(_has_old_records, through))
                tombstones.write_tombstones(warehouse, subject, [{}], through)


def _has_old_records(through: int, row: Row) -> bool:
    """Whether a dead letter arrived by then, and may hold records."""
    return row["received_at"] <= through and (row["source"] == "redcap" or holds_records(row["payload"]))
