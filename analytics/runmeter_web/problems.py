"""Failures that a reader can be told about."""

from starlette.exceptions import HTTPException

from runmeter_warehouse.catalog import ParameterError
from runmeter_warehouse.errors import QueryError, WarehouseError

EXPECTED = (HTTPException, ParameterError, QueryError, WarehouseError)


def describe(error: Exception) -> tuple[int, str]:
    """The HTTP status and the message."""
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    return 503 if isinstance(error, WarehouseError) else 400, str(error)
