"""What a job calls: runs, steps, meters, logs and summaries, as numbered events."""
