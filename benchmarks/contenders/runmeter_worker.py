"""`runmeter worker`, with a stopwatch on its first message and its last write."""

import os

from benchmarks.contenders.trial import Trial
from runmeter_cli.main import main
from runmeter_streams.consumer import ConsumerLoop

trial = Trial()
fetch, write = ConsumerLoop._fetch, ConsumerLoop._write


def timed_fetch(self, *arguments):
    messages = fetch(self, *arguments)
    if messages:
        trial.start()
    return messages


def counted_write(self, batches, reached):
    write(self, batches, reached)
    trial.stored(sum(len(batch.inputs) for batch in batches[:1]))
    return reached


ConsumerLoop._fetch, ConsumerLoop._write = timed_fetch, counted_write
os.environ.update(RUNMETER_HOME=str(trial.home), RUNMETER_KAFKA_GROUP_ID=trial.group, RUNMETER_CLICKHOUSE="")
main(["worker", "--kafka", trial.kafka])
