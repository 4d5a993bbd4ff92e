"""Quix Streams with a batching sink. It pins an older Kafka client, so it has an environment of its own."""

import gc

import orjson
from quixstreams import Application
from quixstreams.models import Deserializer
from quixstreams.sinks import BatchingSink

from benchmarks.contenders.python_sink import read_avro, store
from benchmarks.contenders.trial import Trial

trial = Trial()
client = trial.connect()
read = read_avro if trial.format == "avro" else orjson.loads
BATCH = 25_000


class Decode(Deserializer):
    def __call__(self, value, ctx):
        trial.start()
        try:
            return read(value)
        except Exception:
            return value


class ClickHouseSink(BatchingSink):
    """Quix hands over one batch a partition. Joined, they make one insert a table."""

    def write(self, batch):
        self.messages += [item.value for item in batch]

    def flush(self):
        self.messages = []
        super().flush()
        store(client, self.messages)
        trial.stored(len(self.messages))


app = Application(
    trial.kafka,
    consumer_group=trial.group,
    auto_offset_reset="earliest",
    commit_every=BATCH,
    commit_interval=0.5,
    consumer_poll_timeout=0.02,
    consumer_extra_config={"fetch.queue.backoff.ms": 10},
    state_dir=trial.home / "quix",
    loglevel="ERROR",
)
app.dataframe(app.topic(trial.topic, key_deserializer="bytes", value_deserializer=Decode())).sink(
    ClickHouseSink()
)
gc.freeze()
gc.set_threshold(200_000)
app.run()
