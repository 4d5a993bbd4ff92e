"""The limit: inserting a worker's batches, decoded and folded before the clock started."""

from benchmarks.contenders.trial import Trial
from runmeter_schemas.arrival import Arrival
from runmeter_streams.consumer import BATCH_BYTES
from runmeter_streams.decode.decoder import Decoder
from runmeter_streams.decode.raw_batch import NATIVE, RawBatch
from runmeter_streams.fold import fold

NOW = 1_800_000_000 * 10**6

trial = Trial()
consumer = trial.subscribe()
folded, decoder, left = [], Decoder(), trial.messages
while left:
    payloads = [message.value() for message in consumer.consume(min(100, left))]
    count = len(payloads)
    decoder.add(RawBatch(payloads, [NATIVE] * count, [NOW] * count, lambda _: Arrival("", "", NOW)))
    left -= count
    if not left or decoder.size >= BATCH_BYTES:
        folded.append(fold(decoder.finish()))
        decoder = Decoder()
consumer.close()

client = trial.connect()
trial.start()
for tables in folded:
    for table, rows in tables.items():
        client.insert_arrow(table, rows)
trial.finish()
