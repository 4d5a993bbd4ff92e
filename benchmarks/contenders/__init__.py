"""Programs that move one backlog from Kafka into the same tables. `benchmarks.worker` runs each in turn."""
