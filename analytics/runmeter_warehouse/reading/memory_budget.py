"""Share out memory among readers, so that a query fails before the server does.

One request at a time has the large budget. Others meanwhile have a small one, and any that outgrows it
starts again when the large one is free. So all of them together take one and a half times the large one.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from runmeter_warehouse.errors import QueryError, WarehouseError
from runmeter_warehouse.reading.free_memory import free_memory

T = TypeVar("T")

MAX_SECONDS = 30
MAX_ROWS = 1_000_000
MAX_ANSWER_BYTES = 128 * 2**20
LARGE_BYTES = 2 * 2**30
SMALL_AT_ONCE = 8
# ClickHouse and Python do not reuse each other's memory, so readers may come to hold half of what was free.
_SHARE_OF_FREE = 1 / 6
_LEAST_BYTES = 32 * 2**20
_VALUE_BYTES = 100  # a Python object and its place in a row
_TEXT_COPIES = 4  # as ClickHouse sent it, as objects, as a page, and encoded
_TOO_LARGE = ("MEMORY_LIMIT_EXCEEDED", "CANNOT_ALLOCATE_MEMORY", "TOO_MANY_ROWS_OR_BYTES")

_large = threading.Lock()
_small = threading.Semaphore(SMALL_AT_ONCE)


class _NeedsLargeBudget(Exception):
    """The request needs the large budget."""


class MemoryBudget:
    """The memory of one request: for each of its queries in ClickHouse, and for all their answers here."""

    def __init__(self, is_large: bool = True) -> None:
        self.is_large = is_large
        self._divisor = 1 if is_large else 2 * SMALL_AT_ONCE
        large = max(_LEAST_BYTES, min(LARGE_BYTES, int(free_memory() * _SHARE_OF_FREE)))
        self.size = self.left = large // self._divisor

    def limits(self, embedded: bool) -> dict[str, int]:
        """Settings for the next query. A ClickHouse server's memory is not this machine's."""
        return {
            "max_execution_time": MAX_SECONDS,
            "max_memory_usage": self.size if embedded else LARGE_BYTES // self._divisor,
            "max_result_rows": min(MAX_ROWS, self.left // _VALUE_BYTES + 1),
            "max_result_bytes": self.answer_bytes,
        }

    @property
    def answer_bytes(self) -> int:
        """Small values take many times their own size as objects."""
        return self.left * MAX_ANSWER_BYTES // LARGE_BYTES + 1

    def spend(self, values: int, text_bytes: int) -> None:
        """Count an answer of this size. Raises if there is no room for it."""
        self.left -= values * _VALUE_BYTES + text_bytes * _TEXT_COPIES
        if self.left < 0:
            raise self.exceeded("its answer is too large")

    def exceeded(self, how: str) -> Exception:
        if not self.is_large:
            return _NeedsLargeBudget()
        return QueryError(
            f"the query is past a limit: {how}. Here a query has {self.size / 2**20:,.0f} MiB of memory, "
            f"and its answer {MAX_ROWS:,} rows at most. Ask for fewer rows or columns, or a shorter time"
        )

    @contextmanager
    def querying(self) -> Iterator[None]:
        """Around a query that has these `limits`."""
        try:
            yield
        except WarehouseError as error:
            if (name := getattr(error.__cause__, "name", None)) in _TOO_LARGE:
                how = "its answer is too large" if name == _TOO_LARGE[-1] else "it needs too much memory"
                raise self.exceeded(f"{how} ({name})") from error
            raise


def within_budget(answer: Callable[[MemoryBudget], T]) -> T:
    """Answer a request, which must only read. Raises WarehouseError if too many are being answered."""
    if not _large.acquire(blocking=False):
        _wait_for(_small)
        try:
            return answer(MemoryBudget(is_large=False))
        except _NeedsLargeBudget:
            pass
        finally:
            _small.release()
        _wait_for(_large)
    try:
        return answer(MemoryBudget())
    finally:
        _large.release()


def _wait_for(turn: "threading.Lock | threading.Semaphore") -> None:
    if not turn.acquire(timeout=MAX_SECONDS + 5):
        raise WarehouseError("other queries are using all the memory that queries may have; try again")
