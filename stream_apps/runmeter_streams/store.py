"""Write a decoded batch. Any step may fail and the whole be repeated."""

import pyarrow as pa

from runmeter.transport import fit_to_keep
from runmeter_schemas.identity import content_number
from runmeter_streams.admit import drop_erased, refuse_other_timezones
from runmeter_streams.decode import Batch
from runmeter_streams.fold import fold
from runmeter_warehouse.connection import Warehouse


def store(batch: Batch, warehouse: Warehouse) -> None:
    drop_erased(batch, warehouse)
    refuse_other_timezones(batch, warehouse)
    warehouse.insert("refusals", _refusal_rows(batch))
    if batch.events.height:
        for table, rows in fold(batch).items():
            warehouse.insert(table, rows)


def _refusal_rows(batch: Batch) -> pa.Table:
    refusals = [fit_to_keep(refusal) for _, refusal in batch.refusals]
    times = [batch.inputs.received_at[index] for index, _ in batch.refusals]
    return pa.table(
        {
            "id": [content_number(one.origin, one.reason, one.payload.decode("latin-1")) for one in refusals],
            "origin": [one.origin for one in refusals],
            "reason": [one.reason for one in refusals],
            "payload": [one.payload for one in refusals],
            "source": [one.source for one in refusals],
            "received_at": pa.array(times, pa.timestamp("us", "UTC")),
        }
    )
