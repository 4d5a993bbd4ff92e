"""ClickHouse's own route: flat JSON rows go in unparsed, and materialized views fold them.

chDB does not stream a Kafka engine table into views, so a consumer pipes the rows in.
"""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.contenders.trial import Trial

BATCH_EVENTS = 100_000  # larger batches are no quicker

trial = Trial()
batch_messages = BATCH_EVENTS * trial.messages // trial.events
client = trial.connect()
for statement in Path(__file__).with_suffix(".sql").read_text().split(";"):
    client.command(statement)
consumer = trial.subscribe()


def write(payloads):
    client.raw_insert("arrived", insert_block=b"".join(payloads), fmt="JSONEachRow")
    trial.stored(len(payloads))


with ThreadPoolExecutor(1) as writer:
    writing = writer.submit(int)
    first = [consumer.poll()]
    trial.start()
    while True:
        if messages := first + consumer.consume(batch_messages, 0.05):
            writing.result()
            writing, first = writer.submit(write, [message.value() for message in messages]), []
