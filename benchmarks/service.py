"""A running `runmeter up`: the delay from a job's call to SQL, idle CPU, and the start-up of commands."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from bisect import bisect_left
from pathlib import Path

import psutil

from tests.support.server import Server, eventually

RUNMETER = Path(sys.executable).with_name("runmeter")
JOB = """
import sys, time
import runmeter

rate, seconds = map(int, sys.argv[1:])
with runmeter.run("steady") as run:
    began = time.time()
    print(run.id, began, flush=True)
    for tick in range(100 * seconds):
        time.sleep(max(0, began + tick / 100 - time.time()))
        for row in range(rate // 100):
            run.log.info("wrote row %d of batch %d", row, tick)
"""
PARTS = "SELECT max(parts) FROM (SELECT count() AS parts FROM system.parts WHERE active GROUP BY table)"


def steady_load(server, rate, seconds, **settings):
    """Delays in seconds, one for each hundredth of a second of calls, and the most parts in any table."""
    command = [sys.executable, "-c", JOB, str(rate), str(seconds)]
    with subprocess.Popen(command, env=server.env(**settings), stdout=subprocess.PIPE, text=True) as job:
        run_id, began = job.stdout.readline().split()
        began, counts, times, parts = float(began), [0], [0], []
        while counts[-1] < rate * seconds:
            [(count,)] = server.rows(f"SELECT sum(events_received) FROM runs WHERE run_id = '{run_id}'")
            counts.append(count)
            times.append(time.time())
            if time.time() - began > len(parts):
                parts += server.rows(PARTS)[0]
            time.sleep(0.05)
    ticks = range(100 * seconds)
    return [
        times[bisect_left(counts, (tick + 1) * rate // 100)] - began - tick / 100 for tick in ticks
    ], parts


def idle_share(server, seconds):
    process = psutil.Process(server.process.pid)
    before = sum(process.cpu_times()[:2])
    time.sleep(seconds)
    return (sum(process.cpu_times()[:2]) - before) / seconds, process.memory_info().rss / 2**20


def start_up(server, command):
    times = []
    for _ in range(15):
        began = time.perf_counter()
        subprocess.run(command, env=server.env(), check=True, stdout=subprocess.DEVNULL)
        times.append(1000 * (time.perf_counter() - began))
    return f"{statistics.median(times):.0f} ({min(times):.0f} to {max(times):.0f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=10_000)
    parser.add_argument("--seconds", type=int, default=40)
    options = parser.parse_args()

    print(
        "| Route | Delay p50, s | p99 | Most parts: first half | second half | Idle CPU | Idle MB |"
        "\n|---|--:|--:|--:|--:|--:|--:|"
    )
    commands = {}
    for route, arguments in {"No broker": [], "Kafka": ["--kafka", "local"]}.items():
        with tempfile.TemporaryDirectory() as home:
            server = Server(home, "up", *arguments).start().wait_until_ready()
            try:
                kafka = server.request("/healthz")[1]["kafka"] or ""
                server.python("import runmeter; runmeter.start('warm').success()", KAFKA=kafka)
                eventually(lambda server=server: server.rows("SELECT 1 FROM runs"))
                idle, memory = idle_share(server, 20)
                delays, parts = steady_load(server, options.rate, options.seconds, KAFKA=kafka)
                cuts, half = statistics.quantiles(delays, n=100), len(parts) // 2
                print(
                    f"| {route} | {cuts[49]:.2f} | {cuts[98]:.2f} | {max(parts[:half])} "
                    f"| {max(parts[half:])} | {idle:.1%} | {memory:.0f} |",
                    flush=True,
                )
                commands = commands or {
                    "python -c pass": start_up(server, [sys.executable, "-c", "pass"]),
                    "runmeter --help": start_up(server, [RUNMETER, "--help"]),
                    "runmeter runs": start_up(server, [RUNMETER, "runs"]),
                    "runmeter exec --job a -- true": start_up(
                        server, [RUNMETER, "exec", "--job", "a", "--", "true"]
                    ),
                }
            finally:
                server.stop()
    print("\n| Command | Milliseconds |\n|---|--:|")
    for command, milliseconds in commands.items():
        print(f"| `{command}` | {milliseconds} |")


if __name__ == "__main__":
    main()
