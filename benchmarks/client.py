"""What the client costs a job, beside structlog, OpenTelemetry and the OpenLineage client.

Each measurement has a process of its own. runmeter's events go over HTTP to a receiver in this
process that counts and discards them, so the figures hold all of the client's work and none of a server's.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PATH = "/data/invoices/2027-01-04.csv"
# In a loop that does nothing else, elapsed time includes waiting for the shipper to yield the interpreter.
CLOCKS = {"cpu": "caller's CPU", "wall": "elapsed", "total": "CPU of all threads"}


class Timer:
    """Microseconds a call: the caller's wall time and CPU time, and the CPU time of all threads."""

    def __init__(self, calls):
        self.calls = calls

    def __enter__(self):
        self.began = time.perf_counter(), time.thread_time(), time.process_time()
        return self

    def __exit__(self, *_):
        self.wall, self.cpu = time.perf_counter() - self.began[0], time.thread_time() - self.began[1]

    def report(self, done):
        seconds = {"wall": self.wall, "cpu": self.cpu, "total": time.process_time() - self.began[2]}
        return {"done": done, **{name: value / self.calls * 1e6 for name, value in seconds.items()}}


def with_runmeter(calls, work):
    import runmeter

    with runmeter.run("benchmark", project="billing") as run, run.step("load") as step:
        runmeter.flush()
        with Timer(calls) as timer:
            done = work(step)
    assert runmeter.flush(300)
    return timer.report(done)


def runmeter_log(calls):
    def work(step):
        log = step.log
        for row in range(calls):
            log.info("read row %d of %s", row, PATH)

    return with_runmeter(calls, work)


def runmeter_fields(calls):
    def work(step):
        log = step.log
        for row in range(calls):
            log.info("read a row", row=row, path=PATH)

    return with_runmeter(calls, work)


def runmeter_meter(calls):
    def work(step):
        meter = step.meter("read")
        for _ in range(calls):
            meter.add(1)
        return meter.count

    return with_runmeter(calls, work)


def runmeter_step(calls):
    def work(step):
        for _ in range(calls):
            with step.step("batch"):
                pass

    return with_runmeter(calls, work)


def with_structlog(calls, work):
    """As its guide to performance advises: a filtering logger, cached, with orjson and no `logging`."""
    import orjson
    import structlog

    with tempfile.TemporaryFile() as file:
        structlog.configure(
            cache_logger_on_first_use=True,
            wrapper_class=structlog.make_filtering_bound_logger(20),
            processors=[
                structlog.processors.add_log_level,
                structlog.processors.TimeStamper(),
                structlog.processors.JSONRenderer(serializer=orjson.dumps),
            ],
            logger_factory=structlog.BytesLoggerFactory(file),
        )
        log = structlog.get_logger().bind(run_id=os.urandom(16).hex(), step="load")
        with Timer(calls) as timer:
            work(log)
        report = timer.report(None)
        file.seek(0)
        return {**report, "done": sum(1 for _ in file)}


def structlog_log(calls):
    def work(log):
        for row in range(calls):
            log.info("read row %d of %s", row, PATH)

    return with_structlog(calls, work)


def structlog_fields(calls):
    def work(log):
        for row in range(calls):
            log.info("read a row", row=row, path=PATH)

    return with_structlog(calls, work)


def opentelemetry_counter(calls):
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader

    reader = InMemoryMetricReader()
    counter = MeterProvider([reader]).get_meter("benchmark").create_counter("read")
    with Timer(calls) as timer:
        for _ in range(calls):
            counter.add(1)
    metric = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics[0]
    return timer.report(metric.data.data_points[0].value)


def opentelemetry_span(calls):
    """Batched, to an exporter that only counts: its spans are never encoded or sent."""
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

    class Counting(SpanExporter):
        count = 0

        def export(self, spans):
            self.count += len(spans)
            return SpanExportResult.SUCCESS

    provider, exporter = TracerProvider(), Counting()
    provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=max(calls, 2048)))
    tracer = provider.get_tracer("benchmark")
    with tracer.start_as_current_span("load"):
        with Timer(calls) as timer:
            for _ in range(calls):
                with tracer.start_as_current_span("batch"):
                    pass
        provider.force_flush()
        return timer.report(exporter.count)


def runmeter_memory(events):
    import runmeter

    peaks = []
    with runmeter.run("benchmark") as run:
        for _ in range(10):
            for _ in range(events // 1000):
                with run.step("batch") as step:
                    for row in step.meter("read").track(range(97)):
                        step.log.info("read row %d", row)
            assert runmeter.flush(300)
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return [peak / (2**20 if sys.platform == "darwin" else 2**10) for peak in peaks]


class Receiver(BaseHTTPRequestHandler):
    counts = Counter()  # noqa: RUF012

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.counts.update(log=body.count(b'"kind":"log"'), step=body.count(b'"step":"load/batch"') / 2)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"accepted": 0, "refused": []}')

    def log_message(self, *_):
        pass


def in_new_process(environment, *arguments):
    Receiver.counts.clear()
    done = subprocess.run([sys.executable, *arguments], env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def measure(environment, case, calls):
    return in_new_process(
        environment, "-m", "benchmarks.client", "--case", case.__name__, "--calls", str(calls)
    )


def checked(environment, case, calls):
    report = measure(environment, case, calls)
    done = report["done"] or Receiver.counts["step" if case is runmeter_step else "log"]
    assert done == calls, f"{case.__name__} recorded {done} of {calls}"
    return report


def import_ms(environment, module):
    code = f"import time; began = time.perf_counter(); import {module}; print(time.perf_counter() - began)"
    return in_new_process(environment, "-c", code) * 1000


def print_row(name, peer, ours, theirs):
    def cell(values):
        return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"

    ratio = statistics.median(ours) / statistics.median(theirs)
    print(f"| {name} | {cell(ours)} | {peer} | {cell(theirs)} | {ratio:.2f} |", flush=True)


def compare(environment, options):
    print("| Cost: median (range) | runmeter | Peer | Peer's cost | Ratio |\n|---|---|---|---|---|")
    for name, peer, ours, theirs, calls in [
        ("Log call", "structlog", runmeter_log, structlog_log, options.calls),
        ("Log call with fields", "structlog", runmeter_fields, structlog_fields, options.calls),
        ("`meter.add`", "OpenTelemetry counter", runmeter_meter, opentelemetry_counter, options.calls),
        ("Step", "OpenTelemetry span", runmeter_step, opentelemetry_span, options.calls // 4),
    ]:
        pairs = [
            [checked(environment, case, calls) for case in (ours, theirs)] for _ in range(options.repeats)
        ]
        for clock, what in CLOCKS.items():
            print_row(
                f"{name}, {what}, µs", peer, *([pair[side][clock] for pair in pairs] for side in (0, 1))
            )
    modules = ("runmeter", "openlineage.client")
    times = [[import_ms(environment, module) for module in modules] for _ in range(options.repeats + 1)]
    print_row("Import, ms", "OpenLineage client", *zip(*times[1:], strict=True))
    if options.memory_events:
        peaks = measure(environment, runmeter_memory, options.memory_events)
        assert Receiver.counts["log"] == options.memory_events // 1000 * 970
        print(
            f"\nPeak memory: {peaks[0]:.0f} MB after {options.memory_events // 10:,} events, "
            f"{peaks[-1]:.0f} MB after {options.memory_events:,}."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory-events", type=int, default=10_000_000)
    parser.add_argument("--case", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        print(json.dumps(globals()[options.case](options.calls)))
        return
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RUNMETER_")}
        environment["RUNMETER_URL"] = f"http://127.0.0.1:{server.server_port}"
        environment["RUNMETER_HOME"] = str(Path(folder, "home"))
        compare(environment, options)
        server.shutdown()


if __name__ == "__main__":
    main()
