"""The limit: inserting tables that were decoded and folded before the clock started."""

from benchmarks.contenders.trial import Trial
from runmeter_schemas.arrival import Arrival
from runmeter_streams.decode import decode
from runmeter_streams.fold import fold
from runmeter_streams.inputs import BATCH_BYTES, NATIVE, Inputs

trial = Trial()
consumer = trial.subscribe()
batches, size = [[]], 0
for _ in range(trial.messages):
    payload = consumer.poll().value()
    if size >= BATCH_BYTES:
        batches, size = [*batches, []], 0
    batches[-1].append(payload)
    size += len(payload)
consumer.close()

NOW = 1_800_000_000 * 10**6
folded = [
    fold(decode(Inputs(batch, [NATIVE] * len(batch), [NOW] * len(batch), lambda n: Arrival("", "", NOW))))
    for batch in batches
]
client = trial.connect()
trial.start()
for tables in folded:
    for table, rows in tables.items():
        client.insert_arrow(table, rows)
trial.finish()
