"""The server: the gateway, the JSON API and the dashboard behind one port."""

from collections.abc import Sequence

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from runmeter_streams.tokens import Tokens
from runmeter_warehouse.catalog import ParameterError
from runmeter_warehouse.connection import Warehouse, WarehouseError
from runmeter_warehouse.sandbox import QueryError
from runmeter_web import api


def create_app(warehouse: Warehouse, tokens: Tokens, other_routes: Sequence[BaseRoute]) -> Starlette:
    app = Starlette(
        routes=[*other_routes, *api.ROUTES],
        exception_handlers=dict.fromkeys(
            (HTTPException, ParameterError, QueryError, WarehouseError), _explain
        ),
    )
    app.state.warehouse = warehouse
    app.state.tokens = tokens
    return app


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return api.Json({"error": error.detail}, error.status_code, error.headers)
    return api.Json({"error": str(error)}, 503 if isinstance(error, WarehouseError) else 400)
