"""The boundary of a server's loops: a failure costs the one item that causes it, and an outage costs none."""

from collections.abc import Callable, Iterator

from runmeter.api import ServerError
from runmeter.transport import DeliveryError
from runmeter_warehouse.errors import StatementRefused, WarehouseError

_NO_ITEMS_FAULT = (WarehouseError, ServerError, DeliveryError, MemoryError, KeyboardInterrupt, SystemExit)


def blames_an_item(error: BaseException) -> bool:
    """False for an outage, and for the end of the process. A panic in Rust code is no `Exception`."""
    return isinstance(error, StatementRefused) or not isinstance(error, _NO_ITEMS_FAULT)


def isolate(
    count: int, attempt: Callable[[slice], object], check: Callable[[], object] = lambda: None
) -> Iterator[tuple[int, BaseException]]:
    """Get all of `count` items through `attempt` that can be, and yield the index and error of the others.

    A slice that raises is halved, so `attempt` must be safe to repeat. An item is blamed only if it fails
    alone twice, and `check`, which raises during an outage, passes in between. An outage is raised.
    """

    def failure(start: int, stop: int) -> BaseException | None:
        try:
            attempt(slice(start, stop))
        except BaseException as error:
            if not blames_an_item(error):
                raise
            return error
        return None

    pending = [(0, count)] if count else []
    while pending:
        start, stop = pending.pop()
        if failure(start, stop) is None:
            continue
        if stop - start > 1:
            middle = (start + stop) // 2
            pending += [(middle, stop), (start, middle)]
            continue
        check()
        if (error := failure(start, stop)) is not None:
            yield start, error


def cause_of(error: BaseException) -> str:
    """The reason to keep with an item that was set aside."""
    if isinstance(error, StatementRefused):
        return f"ClickHouse refused this: {error}"
    return f"runmeter failed on this: {error!r}"
