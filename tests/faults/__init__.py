"""Real jobs and servers under injected faults. See docs/reliability.md."""
