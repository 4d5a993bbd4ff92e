"""The watch: what a check costs at two lengths of history, and how often an anomaly is false.

All runs are generated. There is no peer: the comparison is between a short history and a long one.
"""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime

import click

from runmeter_common.settings import Settings
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.migrate import migrate
from runmeter_watch import changed_runs
from tests.support.store import empty, put, rows
from tests.watch.generated import NightlyJob
from tests.watch.rig import DAY, HOUR, IMPORTED, MONDAY, Rig, micros

BATCHES = (0, 1, 20, 500)


@contextmanager
def watching(warehouse: Warehouse, now: datetime, config: str = "") -> Iterator[Rig]:
    empty(warehouse)
    with closing(Rig(warehouse, warehouse.settings.home, f'lag_limit = "366d"\n{config}', now)) as rig:
        yield rig


def timed(work: Callable[[], object]) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return 1000 * (time.perf_counter() - wall), 1000 * (time.process_time() - cpu)


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.1f} ({min(values):.1f} to {max(values):.1f})"


def check_costs(warehouse: Warehouse, job_count: int, days: int, repeats: int) -> list[str]:
    jobs = [NightlyJob(f"job{n}") for n in range(job_count)]
    with watching(warehouse, MONDAY + 6 * HOUR) as rig:
        for first in range(days, 0, -10):
            nights = range(first, max(0, first - 10), -1)
            rig.send(
                *(job.run(MONDAY - ago * DAY, details=IMPORTED) for ago in nights for job in jobs),
                at=MONDAY + 6 * HOUR,
            )
        # As if the history had been stored long ago, and its parts had been merged.
        slack, changed_runs.SLOWEST_WRITE_US = changed_runs.SLOWEST_WRITE_US, 0
        rig.watch.check()
        with warehouse.client() as client:
            for table in (
                "run_folds",
                "step_folds",
                "meter_folds",
                "job_samples",
                "watched_runs",
                "watched_jobs",
            ):
                client.command(f"OPTIMIZE TABLE {table} FINAL")
        cells = []
        for size in BATCHES:
            times = []
            for repeat in range(repeats):
                rig.watch.monitor.evaluator.history.latest.clear()  # a nightly job's baseline is never cached
                some = [jobs[(repeat * size + n) % job_count] for n in range(size)]
                if some:
                    put(warehouse, *(job.run(MONDAY) for job in some), at=micros(rig.now))
                times.append(timed(rig.watch.check))
            cells.append(" / ".join(spread([pair[column] for pair in times]) for column in (0, 1)))
        changed_runs.SLOWEST_WRITE_US = slack
        [(watched,)] = rows(warehouse, "SELECT count() FROM watched_runs FINAL")
        assert watched == job_count * days + repeats * sum(BATCHES), "a run was passed over"
    return cells


def anomaly_rates(warehouse: Warehouse, job_count: int) -> Iterator[tuple[str, int, int]]:
    """A clean month from a standing start, then one weekday with a fault in every job."""
    jobs = [NightlyJob(f"month{n}") for n in range(job_count)]
    count = "SELECT countIf(notEmpty(findings)), countIf(note IS NULL) FROM watched_runs FINAL"
    with watching(warehouse, MONDAY) as rig:
        for day in range(30):
            rig.now = MONDAY + day * DAY + 8 * HOUR
            rig.send(*(job.run(MONDAY + day * DAY) for job in jobs))
        yield "A clean month", *rows(warehouse, count)[0]
        rig.now += DAY
        for name, scale in (("Zero rows", 0), ("A tenth of the rows", 0.1), ("Twice the rows", 2)):
            rig.send(*(job.run(MONDAY + 30 * DAY, scale=scale, id=f"{name} {job.name}") for job in jobs))
            yield name, *rows(warehouse, f"{count} WHERE startsWith(run_id, '{name}')")[0]


@click.command()
@click.option("--jobs", default=500, show_default=True, help="Nightly jobs.")
@click.option("--days", default=(45, 730), type=(int, int), show_default=True, help="The two histories.")
@click.option("--repeats", default=7, show_default=True)
def main(jobs: int, days: tuple[int, int], repeats: int) -> None:
    with tempfile.TemporaryDirectory() as home, closing(Warehouse(Settings({"HOME": home}))) as warehouse:
        migrate(warehouse)
        costs = [check_costs(warehouse, jobs, length, repeats) for length in days]
        print("One check, in ms elapsed / ms of CPU: median (least to greatest)\n")
        print(f"| New runs | {' | '.join(f'{length} days, {jobs * length:,} runs' for length in days)} |")
        print("|---|---|---|")
        for size, *cells in zip(BATCHES, *costs, strict=True):
            print(f"| {size} | {' | '.join(cells)} |")
        print("\n| Generated runs | Judged | Reported | Share |\n|---|---|---|---|")
        for name, reported, judged in anomaly_rates(warehouse, jobs):
            print(f"| {name} | {judged:,} | {reported:,} | {reported / judged:.3%} |")


if __name__ == "__main__":
    main()
