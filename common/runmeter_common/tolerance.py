"""Ignore an error of runmeter's own, on the job's thread."""

from collections.abc import Iterator
from contextlib import contextmanager

from runmeter_common.diagnostics import let_through


@contextmanager
def tolerated(*kinds: type[Exception]) -> Iterator[None]:
    """As `suppress`, except for what a signal handler raises: a job's TimeoutError is an OSError too."""
    try:
        yield
    except kinds as error:
        let_through(error)
