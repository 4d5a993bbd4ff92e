"""Decode, fold and store events: the workers and the HTTP gateway."""

import os

# Arrow reads this when it is imported. Its own allocator reserves 1 GiB, and keeps each thread's peak.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
