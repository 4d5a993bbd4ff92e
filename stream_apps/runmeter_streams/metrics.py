"""Every Prometheus metric. docs/operations.md says what to alert on."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

from runmeter_streams.decode.batch import Batch

disable_created_metrics()  # type: ignore[no-untyped-call]

EVENTS = Counter("runmeter_events_written", "Events that this process wrote, repeats included")
REFUSED_INPUTS = Counter("runmeter_refusals", "Inputs that this process refused, repeats included")
INSERT_SECONDS = Histogram("runmeter_insert_seconds", "Time to fold a batch and write it to every table")
INSERT_FAILURES = Counter("runmeter_insert_failures", "Batches that could not be written")
RESPONSES = Counter("runmeter_http_responses", "Answers to HTTP requests", ["status"])
# These describe the whole deployment, and are measured at each scrape.
REACHABLE = Gauge("runmeter_reachable", "Whether this process can reach a service", ["service"])
LAG = Gauge("runmeter_lag_messages", "Messages in Kafka that no worker has committed", ["topic", "partition"])
DEAD_LETTERS = Gauge("runmeter_dead_letters", "Rows in the dead_letters view")


@contextmanager
def measured_write(batch: Batch) -> Iterator[None]:
    began = time.perf_counter()
    with INSERT_FAILURES.count_exceptions():
        yield
    INSERT_SECONDS.observe(time.perf_counter() - began)
    EVENTS.inc(batch.events.height)
    REFUSED_INPUTS.inc(len(batch.dead_letters))
