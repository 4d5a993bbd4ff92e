"""Kafka topic names."""

EVENTS = "runmeter.events"
REFUSED = "runmeter.refused"  # refusals made outside the workers, on their way to `dead_letters`
RUNS = "runmeter.runs"
RAW_PREFIX = "runmeter.raw."
