"""What a contender is told, and how it is timed. Quix's environment has no runmeter to import."""

import json
import os
import resource
import sys
import time
from pathlib import Path


class Trial:
    def __init__(self):
        told = json.loads(sys.argv[1])
        self.kafka, self.topic, self.group = told["kafka"], told["topic"], told["group"]
        self.home, self.format = Path(told["home"]), told["format"]
        self.messages, self.events = told["messages"], told["events"]
        self.clickhouse_settings = told["clickhouse_settings"]
        self.began = None
        self.done = 0

    def connect(self):
        import clickhouse_connect
        import pyarrow

        pyarrow.array([])  # the first call imports pandas, which is start-up
        path = str(self.home / "clickhouse")
        return clickhouse_connect.get_client(
            interface="chdb", path=path, database="runmeter", settings=self.clickhouse_settings
        )

    def subscribe(self):
        from confluent_kafka import Consumer

        config = {"group.id": self.group, "auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 10}
        consumer = Consumer({"bootstrap.servers": self.kafka, **config})
        consumer.subscribe([self.topic])
        return consumer

    def start(self):
        """Call at the first message: start-up and joining the group are not timed."""
        self.began = self.began or (time.perf_counter(), time.process_time())

    def stored(self, messages):
        self.done += messages
        if self.done >= self.messages:
            self.finish()

    def finish(self):
        seconds, cpu = time.perf_counter() - self.began[0], time.process_time() - self.began[1]
        status = Path("/proc/self/status")
        peak_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if status.exists():  # on Linux, getrusage also counts the parent's peak
            peak_kb = int(status.read_text().split("VmHWM:")[1].split()[0])
        (self.home / "result.json").write_text(
            json.dumps({"seconds": seconds, "cpu": cpu, "peak_mb": peak_kb / 1024})
        )
        os._exit(0)
