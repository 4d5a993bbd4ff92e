"""The time, from a function that a test can replace."""

from collections.abc import Callable
from datetime import datetime, timezone

UTC = timezone.utc  # Python 3.10 has no datetime.UTC
Clock = Callable[[], datetime]


def utc_now() -> datetime:
    return datetime.now(UTC)
