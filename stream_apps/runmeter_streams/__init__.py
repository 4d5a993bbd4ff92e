"""The pipeline: consume, decode, fold and write events."""

import os

# Arrow reads this when it is imported. Its own allocator reserves 1 GiB, and keeps each thread's peak.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
