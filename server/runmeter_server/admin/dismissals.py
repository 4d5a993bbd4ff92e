"""Let a person close an incident that no later run will."""

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from runmeter_server.gateway.bodies import read_body
from runmeter_server.tokens import Tokens
from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse


class Dismissal(msgspec.Struct, forbid_unknown_fields=True):
    ids: list[str]


def dismissal_routes(warehouse: Warehouse, tokens: Tokens) -> list[Route]:
    async def route(request: Request) -> Response:
        tokens.require(request, "admin")
        try:
            ids = set(msgspec.json.decode(await read_body(request), type=Dismissal).ids)
        except msgspec.DecodeError as error:
            raise HTTPException(400, str(error)) from error
        await run_in_threadpool(dismiss, warehouse, ids)
        return JSONResponse({"dismissed": len(ids)})

    return [Route("/api/v1/dismiss", route, methods=["POST"])]


def dismiss(warehouse: Warehouse, ids: set[str]) -> None:
    if unknown := ids - {row["id"] for row in warehouse.query("open_incidents")}:
        raise HTTPException(
            404, f"no open incident has the id {min(unknown)!r}; `runmeter status` lists them"
        )
    if "lag" in ids:
        raise HTTPException(409, "the incident 'lag' lasts until a worker runs, and cannot be dismissed")
    records.write(warehouse, "dismissals", [{"id": one} for one in ids])
