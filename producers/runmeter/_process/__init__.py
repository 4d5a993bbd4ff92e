"""The job's process: its threads and children, its signals and its exit."""
