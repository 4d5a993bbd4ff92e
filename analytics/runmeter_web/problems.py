"""Failures that a reader can be told about."""

from starlette.exceptions import HTTPException

from runmeter_warehouse.errors import NotFound, ParameterError, QueryError, WarehouseError

_STATUSES: dict[type[Exception], int] = {
    ParameterError: 400,
    QueryError: 400,
    NotFound: 404,
    WarehouseError: 503,
}
EXPECTED: tuple[type[Exception], ...] = (HTTPException, *_STATUSES)


def describe(error: Exception) -> tuple[int, str]:
    """The HTTP status and the message of an error in EXPECTED."""
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    return next(status for kind, status in _STATUSES.items() if isinstance(error, kind)), str(error)
