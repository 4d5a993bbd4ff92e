"""The boundary of a server's loops: a failure costs the one item that causes it, and an outage costs none."""

from collections.abc import Callable, Iterator

from runmeter_common import halving
from runmeter_common.http_client import ServerError
from runmeter_common.senders import DeliveryError
from runmeter_warehouse.errors import StatementRefused, WarehouseError

_OUTAGES = (WarehouseError, ServerError, DeliveryError, MemoryError, KeyboardInterrupt, SystemExit)


def blames_an_item(error: BaseException) -> bool:
    """False for an outage, and for the end of the process. A panic in Rust code is no `Exception`."""
    return isinstance(error, StatementRefused) or not isinstance(error, _OUTAGES)


def isolate(
    count: int, attempt: Callable[[slice], object], check: Callable[[], object] = lambda: None
) -> Iterator[tuple[int, BaseException]]:
    """`halving.isolate`, with a server's idea of an outage."""
    return halving.isolate(count, attempt, blames_an_item, check)


def cause_of(error: BaseException) -> str:
    """The reason to keep with an item that was set aside."""
    if isinstance(error, StatementRefused):
        return f"ClickHouse refused this: {error}"
    return f"runmeter failed on this: {error!r}"
