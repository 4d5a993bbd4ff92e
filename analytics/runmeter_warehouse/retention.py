"""How many days each kind of data is kept, counted from its arrival: a job host's clock may be wrong."""

import time

from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.erase import bury
from runmeter_warehouse.tables import moment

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


def policy(warehouse: Warehouse) -> dict[str, int | None]:
    """None keeps a kind for ever."""
    stored = {row["kind"]: row["days"] for row in warehouse.select("SELECT kind, days FROM retention FINAL")}
    return {kind: stored.get(kind) or None for kind in KINDS}


def keep(warehouse: Warehouse, kind: str, days: int | None) -> None:
    with warehouse.writing(), warehouse.client() as client:
        client.insert("retention", [[kind, days or 0]], ["kind", "days"])


def bury_expired(warehouse: Warehouse) -> None:
    """Up to a midnight, so that tables are rewritten once a day however often this is called."""
    for kind, days in policy(warehouse).items():
        if not days or (through := (time.time_ns() // 1000 // DAY_US - days) * DAY_US) <= 0:
            continue
        if kind == "runs":
            with warehouse.writing(), warehouse.client() as client:
                client.command(f"""
                    INSERT INTO tombstones (subject, run_id, through) SELECT 'run', run_id, {moment(through)}
                    FROM run_folds GROUP BY run_id HAVING max(last_received_at) <= {moment(through)}""")
        else:
            for subject in KINDS[kind]:
                bury(warehouse, subject, [{}], through)
