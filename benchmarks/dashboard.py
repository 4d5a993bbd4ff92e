"""How long pages take on a long generated history, beside one a tenth of its size.

Both stores get the same number of runs a day, unless --same-span packs the larger into as many days.
Each also has one run with very many log lines, and one with very many children.
A time is that of the whole HTML over HTTP. The full size is `--runs 1000000`.
"""

import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks.generated_history import RARE_TEXT, add_runs, check, in_store, run_id_of, settle
from tests.support.server import Server

DAY_US = 86_400_000_000
CHATTY, PARENT = 10**9, 2 * 10**9  # the numbers of the two large runs


def fill(warehouse, runs, size, gap_us, lines, children):
    now_us = time.time_ns() // 1000 - 3_600_000_000
    add_runs(warehouse, 0, runs, size, now_us=now_us, gap_us=gap_us)
    large = {"now_us": now_us - 2 * DAY_US, "gap_us": 1000, "ring": 10**6}
    add_runs(warehouse, CHATTY, 1, lines, **large)
    add_runs(warehouse, PARENT, children + 1, 8, parent=PARENT, **large)
    check(warehouse, run_id_of(1))
    settle(warehouse)


def pages(lines, children):
    """Each page's name, its address on the nth visit, and text that shows that it is right."""
    return [
        ("Overview", lambda n: "/", "job_"),
        ("Run list", lambda n: "/runs", run_id_of(7)),
        ("Run list, failed only", lambda n: "/runs?status=failure", "timeout after"),
        ("Run page", lambda n: f"/runs/{run_id_of(2 * n + 100)}", "step_0"),
        (
            f"Run with {lines:,} events, most of them log lines",
            lambda n: f"/runs/{run_id_of(CHATTY)}",
            f"{lines:,} of {lines:,} events",
        ),
        (
            f"Run with {children:,} children",
            lambda n: f"/runs/{run_id_of(PARENT)}",
            f"{children - 100:,} more",
        ),
        ("Job page", lambda n: f"/jobs/job_{n}", "Time by step"),
        ("Jobs", lambda n: "/jobs", "job_"),
        ("Failures by cause", lambda n: "/logs", "timeout after # s"),
        ("Search of every log line", lambda n: f"/logs?q={RARE_TEXT.split()[0]}+{n}", "Lines"),
    ]


def visit(server, path, expected):
    began = time.perf_counter()
    status, html = server.request(path, scope="read")
    elapsed = time.perf_counter() - began
    assert status == 200 and expected in html, (path, status, html[-2000:])
    return 1000 * elapsed


@click.command(help=__doc__)
@click.option("--runs", default=100_000, show_default=True)
@click.option("--events-per-run", default=100, type=click.IntRange(8), show_default=True)
@click.option("--runs-per-day", default=2_500, show_default=True)
@click.option("--same-span", is_flag=True)
@click.option("--lines", default=1_000_000, show_default=True)
@click.option("--children", default=10_000, type=click.IntRange(200), show_default=True)
@click.option("--repeats", default=9, show_default=True)
def main(runs, events_per_run, runs_per_day, same_span, lines, children, repeats):
    sizes = (runs // 10, runs)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        servers = []
        for size in sizes:
            gap_us = DAY_US // runs_per_day // (size // sizes[0] if same_span else 1)
            in_store(home := Path(folder, str(size)), fill, size, events_per_run, gap_us, lines, children)
            servers.append(Server(home).start())
            stack.callback(servers[-1].kill)
            servers[-1].wait_until_ready()
        headings = (f"{size:,} runs, {size * events_per_run:,} events" for size in sizes)
        print(f"| In ms: median (range) of {repeats} | {' | '.join(headings)} | Ratio |\n|---|--:|--:|--:|")
        for name, path, expected in pages(lines, children):
            # The first visit warms up, and the two stores take turns.
            rounds = [[visit(server, path(n), expected) for server in servers] for n in range(repeats + 1)][
                1:
            ]
            times = list(zip(*rounds, strict=True))
            small, large = map(statistics.median, times)
            cells = (
                f"{statistics.median(taken):.0f} ({min(taken):.0f} to {max(taken):.0f})" for taken in times
            )
            print(f"| {name} | {' | '.join(cells)} | {large / small:.2f} |", flush=True)


if __name__ == "__main__":
    main()
