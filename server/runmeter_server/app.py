"""The server: the gateway, the JSON API and the dashboard behind one port."""

from collections.abc import Sequence

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from runmeter_server import read_api
from runmeter_server.tokens import Tokens
from runmeter_warehouse.connection import Warehouse
from runmeter_web import assets, pages
from runmeter_web.problems import EXPECTED, describe
from runmeter_web.sessions import Sessions


def create_app(warehouse: Warehouse, tokens: Tokens, other_routes: Sequence[BaseRoute]) -> Starlette:
    app = Starlette(
        routes=[*other_routes, *read_api.ROUTES, *pages.ROUTES, *assets.ROUTES],
        exception_handlers=dict.fromkeys(EXPECTED, _explain),
    )
    app.state.warehouse = warehouse
    app.state.tokens = tokens
    app.state.sessions = Sessions(tokens)
    return app


def _explain(request: Request, error: Exception) -> Response:
    status, message = describe(error)
    if not request.url.path.startswith("/api/") and "text/html" in request.headers.get("accept", ""):
        return pages.problem(request, error)
    return read_api.Json(
        {"error": message}, status, error.headers if isinstance(error, HTTPException) else None
    )
