"""The ASGI app: the gateway, the JSON API and the dashboard behind one port."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Lifespan

from runmeter_common.settings import SettingError, Settings
from runmeter_server import dashboard, read_api
from runmeter_server.admin.routes import AdminApi
from runmeter_server.gateway.batcher import RequestBatcher
from runmeter_server.gateway.forwarder import Forwarder
from runmeter_server.gateway.routes import Gateway
from runmeter_server.health import Health
from runmeter_server.limits import Throttle
from runmeter_server.services import Services
from runmeter_server.startup import prepare
from runmeter_server.tokens import Tokens
from runmeter_streams.write.store import store
from runmeter_warehouse.connection import Warehouse
from runmeter_web import pages
from runmeter_web.problems import EXPECTED, describe


def create_app() -> ASGIApp:
    """What `runmeter serve` serves, for `uvicorn --factory runmeter_server.app:create_app`."""
    settings = Settings.load()
    if settings.kafka and not settings.clickhouse:
        raise SettingError("workers cannot share an embedded store: set RUNMETER_CLICKHOUSE")
    warehouse, tokens = Warehouse(settings), Tokens(settings)
    prepare(settings, warehouse, wait=False)  # uvicorn heeds no signal while this runs
    services = Services(settings, warehouse, worker=not settings.kafka, gateway=True)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        with closing(warehouse):
            async with services:
                yield

    return server_app(settings, warehouse, tokens, services.on_batch_stored, lifespan)


def worker_app(settings: Settings, warehouse: Warehouse) -> ASGIApp:
    """Only the probes and metrics."""
    return Starlette(routes=Health(settings, warehouse, Tokens(settings), consumes=True).routes)


def server_app(
    settings: Settings,
    warehouse: Warehouse,
    tokens: Tokens,
    on_batch_stored: Callable[[int], None] = lambda events: None,
    lifespan: Lifespan[Starlette] | None = None,
) -> ASGIApp:
    """Every route. `on_batch_stored` hears how many events each write of these routes held."""
    write = partial(store, warehouse=warehouse, on_stored=on_batch_stored)
    deliver = Forwarder(settings, warehouse, write) if settings.kafka else write
    app = Starlette(
        routes=[
            *Gateway(settings, tokens, RequestBatcher(deliver)).routes,
            *Health(settings, warehouse, tokens, consumes=False).routes,
            *AdminApi(settings, warehouse, tokens, on_batch_stored).routes,
            *read_api.ROUTES,
            *dashboard.routes(tokens),
        ],
        lifespan=lifespan,
        exception_handlers=dict.fromkeys(EXPECTED, _explain),
    )
    app.state.warehouse = warehouse
    app.state.tokens = tokens
    return Throttle(app, settings)


def _explain(request: Request, error: Exception) -> Response:
    status, message = describe(error)
    if not request.url.path.startswith("/api/") and "text/html" in request.headers.get("accept", ""):
        return pages.problem(request, error)
    return read_api.Json(
        {"error": message}, status, error.headers if isinstance(error, HTTPException) else None
    )
