"""`runmeter worker`, with a stopwatch on its first message and its last write."""

from benchmarks.contenders.trial import Trial
from runmeter.settings import Settings
from runmeter_cli import process
from runmeter_streams.ingest import Ingest
from runmeter_warehouse.connection import Warehouse

trial = Trial()
fetch, write = Ingest._fetch, Ingest._write


def timed_fetch(self, *arguments):
    messages = fetch(self, *arguments)
    if messages:
        trial.start()
    return messages


def counted_write(self, batch, reached):
    write(self, batch, reached)
    trial.stored(len(batch.inputs.payloads) if batch else 0)
    return reached


Ingest._fetch, Ingest._write = timed_fetch, counted_write
settings = Settings({"HOME": str(trial.home), "KAFKA": trial.kafka, "KAFKA_GROUP_ID": trial.group})
process.run(Warehouse(settings), work=True)
