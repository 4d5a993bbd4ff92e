"""A plain Faust agent that takes batches from its stream."""

import gc

import faust
import msgspec

from benchmarks.contenders.python_sink import read_avro, store
from benchmarks.contenders.trial import Trial

trial = Trial()
client = trial.connect()
read = read_avro if trial.format == "avro" else msgspec.json.decode


def decode(payload):
    trial.start()
    try:
        return read(payload)
    except Exception:
        return payload


app = faust.App(
    trial.group,
    broker=f"kafka://{trial.kafka}",
    datadir=trial.home / "faust",
    web_enabled=False,
    topic_disable_leader=True,
    stream_buffer_maxsize=50_000,
    broker_max_poll_records=10_000,
)


@app.agent(app.topic(trial.topic, key_serializer="raw", value_serializer="raw"))
async def write(stream):
    stream.add_processor(decode)
    async for messages in stream.take(10_000, within=0.25):
        store(client, messages)
        trial.stored(len(messages))


gc.freeze()
gc.set_threshold(200_000)
faust.Worker(app, loglevel="error", redirect_stdouts=False).execute_from_commandline()
