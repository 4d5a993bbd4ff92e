"""The job's process: its threads and children, its environment, its signals and its exit."""
