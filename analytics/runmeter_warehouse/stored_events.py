"""Look up stored events that have no emitter."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from runmeter_schemas.events import Event
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.tables import literal_lists

_COLUMNS = ", ".join(["run_id", *Event.__struct_fields__, "received_at"])


def stored_events(warehouse: Warehouse, run_ids: Sequence[str], seqs: Sequence[int]) -> Iterator[pa.Table]:
    """Those of any of these runs with any of these numbers, of which there may be 100,000."""
    for ids in literal_lists(run_ids):
        with warehouse.client() as client:
            yield client.query_arrow(
                f"""SELECT * REPLACE (toString(kind) AS kind) FROM (
                    SELECT {_COLUMNS} FROM events
                    WHERE run_id IN {ids} AND emitter = 0 AND seq IN {list(seqs)})""",
                use_strings=True,
            )
