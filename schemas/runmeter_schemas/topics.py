"""Kafka topic names."""

EVENTS = "runmeter.events"
DEAD_LETTERS = "runmeter.refused"  # those made outside the workers, on their way to the store
RUNS = "runmeter.runs"
RAW_PREFIX = "runmeter.raw."
