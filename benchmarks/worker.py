"""Kafka to ClickHouse: runmeter's worker beside its peers, on the same events and tables.

Each contender drains a backlog on a real Apache Kafka into a new embedded store, in a process of its own,
so its CPU time and memory include ClickHouse's. The views must then hold the same rows for every contender.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import uuid
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import msgspec
from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import NewTopic

from benchmarks.workloads import WORKLOADS, messages, records
from runmeter_cli.local_kafka import local_kafka
from runmeter_common.senders import KafkaSender
from runmeter_common.settings import Settings
from runmeter_schemas import topics
from runmeter_streams.kafka_admin import EVENT_PARTITIONS, KafkaAdmin
from runmeter_warehouse.connection import SESSION_SETTINGS, Warehouse
from runmeter_warehouse.migrate import migrate

ROOT = Path(__file__).parents[1]
QUIX_PYTHON = ROOT / ".venv-quix" / "bin" / "python"
FLAT_TOPIC = "flat.rows"
CLIENT_BATCH = 100
DIGESTS = {
    "runs": "run_id, job, status, started_at, duration_ms, message, "
    "errors, warnings, events_received, events_expected",
    "steps": "run_id, step, status, executions, started_at, duration_ms",
    "meters": "run_id, step, label, count",
    "logs": "run_id, step, ts, level, message",
}


class Case(NamedTuple):
    workload: str
    format: str
    per_message: int
    peers: tuple[str, ...]


def cases():
    for workload in WORKLOADS:
        for format in ("json", "avro") if workload in ("mixed", "1%-bad") else ("json",):
            yield Case(
                workload,
                format,
                1,
                ("quix_streams", "faust_agent") if workload == "mixed" else ("quix_streams",),
            )
    for workload in [name for name in WORKLOADS if name != "1%-bad"]:
        for format in ("json", "avro") if workload == "mixed" else ("json",):
            yield Case(workload, format, CLIENT_BATCH, ("clickhouse_views", "ready_arrow"))


class Bench:
    def __init__(self, folder, kafka):
        self.folder, self.kafka = folder, kafka
        settings = Settings({"KAFKA": kafka})
        self.admin, self.sender = KafkaAdmin(settings), KafkaSender(settings, timeout=120)
        self.admin.create_missing_topics()
        self.admin.client.create_topics([NewTopic(FLAT_TOPIC, EVENT_PARTITIONS, 1)])[FLAT_TOPIC].result()
        with closing(Warehouse(Settings({"HOME": str(folder / "template")}))) as warehouse:
            migrate(warehouse)

    def fill(self, case, events):
        for topic in (topics.EVENTS, FLAT_TOPIC):
            ends = [TopicPartition(topic, number, OFFSET_END) for number in range(EVENT_PARTITIONS)]
            for deletion in self.admin.client.delete_records(ends).values():
                deletion.result()
        workload = WORKLOADS[case.workload]
        backlog = [
            {"key": key, "value": value}
            for key, value in records(workload, events, case.per_message, case.format)
        ]
        self.sender.publish(topics.EVENTS, backlog)
        if "clickhouse_views" in case.peers:
            self.sender.publish(FLAT_TOPIC, map(flat_rows, messages(workload, events, case.per_message)))
        self.backlog = {"messages": len(backlog), "events": events, "format": case.format}

    def run(self, contender):
        home = self.folder / "trial"
        shutil.copytree(self.folder / "template", home, symlinks=True)
        told = self.backlog | {
            "kafka": self.kafka,
            "topic": FLAT_TOPIC if contender == "clickhouse_views" else topics.EVENTS,
            "group": uuid.uuid4().hex,
            "home": str(home),
            "clickhouse_settings": SESSION_SETTINGS,
        }
        python = QUIX_PYTHON if contender == "quix_streams" else sys.executable
        command = [python, "-m", f"benchmarks.contenders.{contender}", json.dumps(told)]
        subprocess.run(command, cwd=ROOT, check=True, timeout=900, stdout=subprocess.DEVNULL)
        result = json.loads((home / "result.json").read_text()) | {"digest": digest(home)}
        shutil.rmtree(home)
        return result


def flat_rows(message):
    header = msgspec.to_builtins(message.run)
    shared = {"run_id": header.pop("id"), "emitter": message.emitter, **header}
    rows = [shared | event for event in msgspec.to_builtins(message.events)]
    return {"key": message.run.id, "value": msgspec.json.Encoder().encode_lines(rows)}


def digest(home):
    with closing(Warehouse(Settings({"HOME": str(home)}))) as warehouse, warehouse.client() as client:
        return [
            client.query(
                f"SELECT count(), sum(cityHash64(toString(tuple({columns})))) FROM {view}"
            ).result_rows[0]
            for view, columns in DIGESTS.items()
        ]


def report(case, events, results):
    ours = statistics.median(events / one["seconds"] for one in results["runmeter_worker"])
    for contender, trials in results.items():
        for trial in trials:
            assert trial["digest"] == results["runmeter_worker"][0]["digest"], (
                f"{contender} stored other results"
            )
        rates = [events / one["seconds"] for one in trials]
        cells = [
            case.workload,
            case.format,
            case.per_message,
            contender,
            f"{statistics.median(rates):,.0f}",
            f"{min(rates):,.0f} to {max(rates):,.0f}" if len(rates) > 1 else "one run",
            f"{statistics.median(one['cpu'] for one in trials) / events * 1e6:.1f}",
            f"{max(one['peak_mb'] for one in trials):,.0f}",
            f"{ours / statistics.median(rates):.2f}x",
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000, help="for one event a message")
    parser.add_argument("--batched-events", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--only", nargs="+", metavar="WORKLOAD,FORMAT,PER_MESSAGE", help="such as mixed,json,1"
    )
    parser.add_argument("--without", nargs="+", default=[], metavar="PEER")
    options = parser.parse_args()

    print(
        "| Workload | Format | Events a message | Contender | Events/s "
        "| Range | CPU µs an event | Peak MB | runmeter is |"
    )
    print("|---|---|--:|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, local_kafka(Path(folder, "kafka")) as kafka:
        bench = Bench(Path(folder), kafka)
        for case in cases():
            if options.only and ",".join(map(str, case[:3])) not in options.only:
                continue
            case = case._replace(peers=tuple(peer for peer in case.peers if peer not in options.without))
            events = options.events if case.per_message == 1 else options.batched_events
            bench.fill(case, events)
            results = {contender: [] for contender in ("runmeter_worker", *case.peers)}
            for turn in range(options.repeats):
                for contender, trials in results.items():
                    if turn == 0 or contender != "faust_agent":  # which takes minutes
                        trials.append(bench.run(contender))
            report(case, events, results)


if __name__ == "__main__":
    main()
