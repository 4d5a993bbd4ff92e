"""The store's errors, sorted by what the caller should do about them."""

from collections.abc import Iterator
from contextlib import contextmanager

from clickhouse_connect.driver.exceptions import ClickHouseError, DataError, Error, ProgrammingError

from runmeter_schemas.masking import mask

_RETRIABLE = {
    # Load
    "CANNOT_ALLOCATE_MEMORY", "CANNOT_SCHEDULE_TASK", "DEADLOCK_AVOIDED", "MEMORY_LIMIT_EXCEEDED",
    "MEMORY_RESERVATION_FAILED", "MEMORY_RESERVATION_KILLED", "QUOTA_EXCEEDED", "SERVER_OVERLOADED",
    "TIMEOUT_EXCEEDED", "TOO_MANY_MUTATIONS", "TOO_MANY_PARTS", "TOO_MANY_SIMULTANEOUS_QUERIES",
    # Starting and stopping
    "ABORTED", "ASYNC_LOAD_CANCELED", "ASYNC_LOAD_WAIT_FAILED", "NOT_INITIALIZED", "QUERY_WAS_CANCELLED",
    "TABLE_IS_DROPPED", "UNFINISHED",
    # Disks and networks
    "CANNOT_CLOSE_FILE", "CANNOT_CREATE_FILE", "CANNOT_FSYNC", "CANNOT_OPEN_FILE", "CANNOT_READ_ALL_DATA",
    "CANNOT_READ_FROM_FILE_DESCRIPTOR", "CANNOT_READ_FROM_SOCKET", "CANNOT_WRITE_TO_FILE_DESCRIPTOR",
    "CANNOT_WRITE_TO_SOCKET", "FILE_DOESNT_EXIST", "NETWORK_ERROR", "NOT_ENOUGH_SPACE", "POCO_EXCEPTION",
    "S3_ERROR", "SOCKET_TIMEOUT", "STD_EXCEPTION", "SYSTEM_ERROR",
    # Replicas
    "ALL_REPLICAS_ARE_STALE", "CANNOT_ASSIGN_ALTER", "DATABASE_REPLICATION_FAILED", "KEEPER_EXCEPTION",
    "NO_ACTIVE_REPLICAS", "NO_ZOOKEEPER", "REPLICA_IS_NOT_IN_QUORUM", "TABLE_IS_READ_ONLY",
    "TOO_FEW_LIVE_REPLICAS", "UNEXPECTED_ZOOKEEPER_ERROR", "UNKNOWN_STATUS_OF_INSERT",
    "UNSATISFIED_QUORUM_FOR_PREVIOUS_WRITE",
}  # fmt: skip
_OF_SETUP = {
    "ACCESS_DENIED", "AUTHENTICATION_FAILED", "DATABASE_ACCESS_DENIED", "IP_ADDRESS_NOT_ALLOWED",
    "NO_SUCH_COLUMN_IN_TABLE", "READONLY", "REQUIRED_PASSWORD", "SETTING_CONSTRAINT_VIOLATION",
    "SUPPORT_IS_DISABLED", "UNKNOWN_DATABASE", "UNKNOWN_IDENTIFIER", "UNKNOWN_SETTING", "UNKNOWN_TABLE",
    "UNKNOWN_USER", "WRONG_PASSWORD",
}  # fmt: skip


class WarehouseError(Exception):
    """ClickHouse is away, busy or full. Try the same statement again later."""


class SetupError(WarehouseError):
    """A password, grant, table or setting is wrong. No data is to blame, and only a person can mend it."""


class StatementRefused(WarehouseError):
    """ClickHouse will never take this statement, though it may take one with other data."""


class QueryError(Exception):
    """The query is wrong, not allowed, or past a limit."""


class ParameterError(Exception):
    """A parameter is unknown, missing or not of its type."""


class NotFound(Exception):
    """The run, job or query that a reader named does not exist."""


@contextmanager
def wrap_errors() -> Iterator[None]:
    """Turn the driver's errors, and a full disk under the embedded engine, into a WarehouseError."""
    try:
        yield
    except (ClickHouseError, OSError) as error:
        raise _kind_of(error)(mask(str(error))) from error


def _kind_of(error: Exception) -> type[WarehouseError]:
    if isinstance(error, DataError | ProgrammingError):  # the driver would not even send it
        return StatementRefused
    # With no code, it was the network or a proxy that answered.
    if not isinstance(error, Error) or not error.code or error.name in _RETRIABLE:
        return WarehouseError
    return SetupError if error.name in _OF_SETUP else StatementRefused
