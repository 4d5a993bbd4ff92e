"""Give some of a run's stored events to other runs."""

from collections.abc import Mapping
from typing import NamedTuple

from clickhouse_connect.driver.binding import format_query_value as quote

from runmeter_schemas.events import RunHeader
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.tables import moment, mutate

# The process id is that of one execution, and cannot be told from the folded header.
_HEADER = ", ".join(name for name in RunHeader.__struct_fields__[1:] if name != "pid")


class Share(NamedTuple):
    """Starts and ends by their numbers, and all other events by their time."""

    seqs: list[int]
    seconds: range

    @property
    def condition(self) -> str:
        within = f"toUnixTimestamp64Second(ts) BETWEEN {self.seconds.start:d} AND {self.seconds.stop - 1:d}"
        return f"if(kind IN ('run_start', 'run_end'), has({self.seqs}, seq), {within})"


def move_events(warehouse: Warehouse, run_id: str, shares: Mapping[str, Share]) -> None:
    """Each share goes to the run that it is listed under. Fold all of these runs afresh afterwards."""
    of_run = f"run_id = {quote(run_id)}"
    for target, share in shares.items():
        moved = f"FROM events WHERE {of_run} AND {share.condition}"
        with warehouse.writing(), warehouse.client() as client:
            client.command(
                f"INSERT INTO events SELECT * REPLACE ({quote(target)} AS run_id) FROM (SELECT * {moved})"
            )
            client.command(f"""
                INSERT INTO run_folds (run_id, {_HEADER}, first_seen_at, last_seen_at, last_received_at)
                SELECT {quote(target)}, {_HEADER}, ts, ts, received_at
                FROM (SELECT {_HEADER} FROM run_folds WHERE {of_run}) AS header
                CROSS JOIN (SELECT ts, received_at {moved} LIMIT 1) AS event""")
    any_share = " OR ".join(share.condition for share in shares.values())
    mutate(warehouse, "events", "DELETE", f"{of_run} AND ({any_share})")
    # Folding afresh can only raise this time, and leaves a row even of a run with no events.
    if left := warehouse.select(
        f"SELECT toUnixTimestamp64Micro(ts) AS at FROM events WHERE {of_run} LIMIT 1"
    ):
        mutate(warehouse, "run_folds", f"UPDATE last_seen_at = {moment(left[0]['at'])}", of_run)
    else:
        mutate(warehouse, "run_folds", "DELETE", of_run)
