"""Use a store in this process, through the same code as the workers."""

import time

from runmeter_schemas.arrival import Arrival
from runmeter_schemas.codec import encode
from runmeter_streams.decode.builder import decode_apart
from runmeter_streams.decode.raw_batch import NATIVE, RawBatch
from runmeter_streams.write.store import store


def inputs(items, at=None, source=NATIVE):
    """Messages or payloads, which arrived now or `at`: a time in microseconds, or one for each."""
    payloads = [item if isinstance(item, bytes) else encode(item) for item in items]
    times = at if isinstance(at, list) else [at or time.time_ns() // 1000] * len(payloads)
    return RawBatch(
        payloads,
        [source] * len(times),
        times,
        lambda n: Arrival(f"item {n}", f"{times[n]}/{n}", times[n], None, n),
    )


def put(warehouse, *items, at=None, source=NATIVE):
    """Store one batch, and return its dead_letters."""
    batches = decode_apart(inputs(items, at, source))
    for batch in batches:
        store(batch, warehouse)
    return [letter for batch in batches for _, letter in batch.dead_letters]


def rows(warehouse, query):
    with warehouse.client() as client:
        return [tuple(row) for row in client.query(query).result_rows]


def empty(warehouse):
    filled = "SELECT name FROM system.tables WHERE database = currentDatabase() AND total_rows > 0"
    with warehouse.client() as client:
        for (name,) in rows(warehouse, f"{filled} AND engine LIKE '%MergeTree' AND name != 'migrations'"):
            client.command(f"TRUNCATE TABLE {name}")
