"""A large generated Talend stats file, loaded by `runmeter import` and into MariaDB's `amcstats` table.

Both sides are timed from the start of loading until every row is durably stored and can be queried.
"""

import random
import statistics
import string
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from queue import Queue

import click
import psutil

from runmeter_sources.talend.rows import STATS
from tests.support.mariadb import create_table, running_mariadb
from tests.support.server import RUNMETER, Server

COMPONENTS = (
    "tDBInput",
    "tMap",
    "tFilterRow",
    "tAggregateRow",
    "tSortRow",
    "tDBOutput",
    "tFileOutputDelimited",
)
ROWS_AN_INSERT = 5000
TUNING = ("--innodb-buffer-pool-size=1G", "--innodb-log-file-size=1G", "--max-allowed-packet=64M")


def stats_lines(seed=1):
    """Runs of 300 jobs: most with component statistics, some with loops, some with a child job."""
    draw = random.Random(seed)
    jobs = [
        (f"load_{draw.choice(('orders', 'invoices', 'stock'))}_{number}", draw.choice((0, 3, 6, 10, 20)))
        for number in range(300)
    ]
    now = datetime(2025, 1, 1)

    def run(father=None):
        nonlocal now
        job, components = draw.choice(jobs)
        pid = "".join(draw.choices(string.ascii_letters + string.digits, k=6))
        pids = f"{pid};{father or pid};{father or pid};{draw.randrange(32768)}"
        shared = f"{pids};FINANCE;{job};_{job:x>22.22};0.1;Prod"
        began = now
        yield f"{now};{shared};;begin;;\n"
        for _ in range(draw.choice((1, 1, 1, 1, 8))):
            for number in range(components):
                origin = f"{COMPONENTS[number % len(COMPONENTS)]}_{number + 1}"
                yield f"{now};{shared};{origin};begin;;\n"
                milliseconds = int(draw.expovariate(1 / 1500))
                now += timedelta(seconds=round(milliseconds / 1000))
                yield f"{now};{shared};{origin};end;success;{milliseconds}\n"
        if not father and draw.random() < 0.2:
            yield from run(pid)
        now += timedelta(seconds=1)
        outcome = "failure" if draw.random() < 0.03 else "success"
        yield f"{now};{shared};;end;{outcome};{(now - began).seconds * 1000}\n"

    while True:
        yield from run()


def load_runmeter(path):
    with tempfile.TemporaryDirectory() as home:
        server = Server(home).start().wait_until_ready()
        try:
            began = time.perf_counter()
            importer = subprocess.Popen(
                [*RUNMETER, "import", path, "--timezone", "UTC"], env=server.env(), stdout=subprocess.DEVNULL
            )
            watched, peaks = [psutil.Process(importer.pid), psutil.Process(server.process.pid)], [0, 0]
            while importer.poll() is None:
                peaks = [max(peak, one.memory_info().rss) for peak, one in zip(peaks, watched, strict=True)]
                time.sleep(0.05)
            seconds = time.perf_counter() - began
            assert importer.returncode == 0
            totals = "count(), countIf(status = 'failure'), intDiv(sum(duration_us), 1000)"
            query = f"SELECT {totals} FROM events FINAL"
            return seconds, server.rows(query)[0], f"{peaks[0] / 1e6:.0f} + {peaks[1] / 1e6:.0f}"
        finally:
            server.kill()


def insert_batches(database, path):
    """Multi-row INSERTs, a transaction each. Two connections, so the server works while Python prepares."""
    statement = f"INSERT INTO amcstats VALUES ({', '.join(['%s'] * len(STATS))})"
    batches = Queue(4)

    def insert():
        with closing(database.connect("amc")) as connection, connection.cursor() as cursor:
            while batch := batches.get():
                cursor.executemany(statement, batch)
                connection.commit()

    with path.open() as lines, ThreadPoolExecutor(2) as pool:
        workers = [pool.submit(insert) for _ in range(2)]
        while batch := list(islice(lines, ROWS_AN_INSERT)):
            batches.put([[cell or None for cell in line[:-1].split(";")] for line in batch])
        for _ in workers:
            batches.put(None)
        for worker in workers:
            worker.result()


def load_data(database, path):
    """MariaDB's bulk loader. It cannot load Talend's files in general, since messages hold line breaks."""
    columns = ", ".join(f"@{name}" for name in STATS)
    nulls = ", ".join(f"{name} = NULLIF(@{name}, '')" for name in STATS)
    with closing(database.connect("amc", local_infile=True)) as connection, connection.cursor() as cursor:
        statement = (
            f"LOAD DATA LOCAL INFILE %s INTO TABLE amcstats FIELDS TERMINATED BY ';' ({columns}) SET {nulls}"
        )
        cursor.execute(statement, [str(path)])
        connection.commit()


def load_mariadb(database, load, path):
    with closing(database.connect(autocommit=True)) as connection, connection.cursor() as cursor:
        for statement in ("CREATE OR REPLACE DATABASE amc", "USE amc", create_table("amcstats", STATS)):
            cursor.execute(statement)
        began = time.perf_counter()
        load(database, path)
        seconds = time.perf_counter() - began
        cursor.execute("SELECT count(*), sum(message = 'failure'), sum(duration) FROM amcstats")
        totals = tuple(map(int, cursor.fetchone()))
        cursor.execute("DROP DATABASE amc")  # or its pages would be flushed during the next loader's turn
        return seconds, totals, ""


@click.command(help=__doc__)
@click.option("--rows", default=1_000_000, show_default=True)
@click.option("--repeats", default=3, show_default=True)
def main(rows, repeats):
    with tempfile.TemporaryDirectory() as folder, running_mariadb(*TUNING) as database:
        path = Path(folder, "stats_file.txt")
        with path.open("w") as file:
            file.writelines(islice(stats_lines(), rows))
        loaders = {
            "`runmeter import`, no broker": lambda: load_runmeter(path),
            "MariaDB, batched inserts with PyMySQL": lambda: load_mariadb(database, insert_batches, path),
            "MariaDB, `LOAD DATA`": lambda: load_mariadb(database, load_data, path),
        }
        rounds = [[load() for load in loaders.values()] for _ in range(repeats)]
        print(f"{rows:,} generated rows, {path.stat().st_size / 1e6:,.0f} MB, {repeats} runs each\n")
    assert len({totals for results in rounds for _, totals, _ in results}) == 1, rounds
    print("| Loader | Rows/s, median | Range | runmeter is | Peak MB, importer + server |")
    print("|---|--:|--:|--:|--:|")
    ours = statistics.median(rows / results[0][0] for results in rounds)
    for name, results in zip(loaders, zip(*rounds, strict=True), strict=True):
        rates = [rows / seconds for seconds, _, _ in results]
        median = statistics.median(rates)
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
        print(f"| {name} | {median:,.0f} | {spread} | {ours / median:.2f}x | {results[-1][2]} |")


if __name__ == "__main__":
    main()
