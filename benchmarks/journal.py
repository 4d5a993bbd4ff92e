"""What a journaled task costs, beside a DBOS step on SQLite.

Durability is equal: each task's result is synced to disk before its caller gets it. DBOS runs as it
comes and in WAL mode with synchronous=FULL, which is its fastest setting that keeps that promise.
runmeter also journals each start and sends its events, to a receiver here that discards them.
Each measurement has a process of its own. Put --folder on the disk that you care about.
"""

import argparse
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from http.server import ThreadingHTTPServer
from pathlib import Path

from benchmarks.client import Receiver


def work(number):
    return {"id": number, "total": number * 1.5, "state": "paid"}


def timed(task, count):
    began = time.perf_counter(), time.process_time()
    total = sum(task(number)["total"] for number in range(count))
    wall, cpu = time.perf_counter() - began[0], time.process_time() - began[1]
    assert total == 1.5 * count * (count - 1) / 2
    return {"wall": wall / count * 1e6, "cpu": cpu / count * 1e6}


def with_runmeter(count, folder):
    import runmeter

    task = runmeter.task(work)
    with runmeter.run("benchmark"):
        return timed(task, count)


def with_replay(count, folder):
    """The whole of a replay: reading the journal, preparing the next, and reusing every result."""
    import runmeter

    executed, runs = [], []

    @runmeter.task
    def task(number):
        executed.append(number)
        return work(number)

    def job():
        with runmeter.run("benchmark") as run:
            runs.append(run.id)
            figures.update(timed(task, count))
            run.failure("to be replayed")

    figures = {}
    job()
    first = dict(figures)
    runmeter.flush(60)
    began = time.perf_counter()
    runmeter.replay(runs[0], job)
    assert len(executed) == count and len(runs) == 2
    return first | {"replay": (time.perf_counter() - began) / count * 1e6}


def with_dbos(count, folder, wal=False):
    from dbos import DBOS

    database = folder / "dbos.sqlite"
    with closing(sqlite3.connect(database)) as connection:
        if wal:
            connection.execute("PRAGMA journal_mode=WAL")
        assert connection.execute("PRAGMA synchronous").fetchone() == (2,), (
            "this SQLite does not sync in full"
        )
    DBOS(config={"name": "benchmark", "system_database_url": f"sqlite:///{database}", "log_level": "ERROR"})
    step = DBOS.step()(work)

    @DBOS.workflow()
    def workflow():
        return timed(step, count)

    DBOS.launch()
    figures = workflow()
    DBOS.destroy()
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("SELECT count(*) FROM operation_outputs").fetchone() == (count,)
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal" if wal else "delete",)
    return figures


def with_bare_sync(count, folder):
    with (folder / "floor").open("wb", buffering=0) as file:
        file.write(b" " * 400 * count)
        os.fsync(file.fileno())
        file.seek(0)

        def task(number):
            file.write(b"x" * 400)
            getattr(os, "fdatasync", os.fsync)(file.fileno())
            return work(number)

        return timed(task, count)


CONTENDERS = {
    "runmeter": with_runmeter,
    "DBOS, SQLite in WAL mode": lambda count, folder: with_dbos(count, folder, wal=True),
    "DBOS, SQLite as it comes": with_dbos,
    "One write and sync, and nothing else": with_bare_sync,
}


def measure(name, count, parent, url):
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        others = {key: value for key, value in os.environ.items() if not key.startswith("RUNMETER_")}
        done = subprocess.run(
            [
                sys.executable,
                "-m",
                "benchmarks.journal",
                "--one",
                name,
                "--tasks",
                str(count),
                "--folder",
                folder,
            ],
            env=others | {"RUNMETER_HOME": folder, "RUNMETER_URL": url},
            stdout=subprocess.PIPE,
            check=True,
        )
    return json.loads(done.stdout.splitlines()[-1])


def spread(samples, figure):
    values = [sample[figure] for sample in samples]
    return f"{statistics.median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f})"


def compare(options, url):
    samples = {name: [] for name in CONTENDERS}
    for _ in range(options.repeats):  # in turn, so that a slow spell of the disk falls on all
        for name in CONTENDERS:
            samples[name].append(measure(name, options.tasks, options.folder, url))
    walls = {name: statistics.median(sample["wall"] for sample in found) for name, found in samples.items()}
    print(f"{options.tasks:,} tasks in a row; median and range of {options.repeats} runs\n")
    print("| | µs a task | CPU µs a task | Times runmeter's |\n|---|---|---|---|")
    for name, found in samples.items():
        ratio = walls[name] / walls["runmeter"]
        print(f"| {name} | {spread(found, 'wall')} | {spread(found, 'cpu')} | {ratio:.2f} |")


def scale(options, url):
    print("\nrunmeter by size; one run each\n")
    print("| Tasks | µs a task | CPU µs a task | µs a task to replay |\n|---|---|---|---|")
    for count in options.sizes:
        figures = measure("replay", count, options.folder, url)
        print(f"| {count:,} | {figures['wall']:,.0f} | {figures['cpu']:,.0f} | {figures['replay']:,.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--sizes", type=int, nargs="*", default=[1000, 10_000, 100_000])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=Path.cwd(), help="not one that is held in memory")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(json.dumps((CONTENDERS | {"replay": with_replay})[options.one](options.tasks, options.folder)))
        return
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{receiver.server_port}"
        compare(options, url)
        scale(options, url)


if __name__ == "__main__":
    main()
