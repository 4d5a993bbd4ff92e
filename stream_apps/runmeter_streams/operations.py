"""Routes for whoever runs the server."""

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from runmeter_streams.bodies import read_body
from runmeter_streams.tokens import Tokens
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.erase import erase_runs


class Erasure(msgspec.Struct, forbid_unknown_fields=True):
    run_ids: list[str]


class Operations:
    def __init__(self, warehouse: Warehouse, tokens: Tokens) -> None:
        self.warehouse = warehouse
        self.tokens = tokens
        self.routes = [Route("/healthz", self.health), Route("/api/v1/erase", self.erase, methods=["POST"])]

    async def health(self, request: Request) -> Response:
        return JSONResponse({"status": "ok", "kafka": self.warehouse.settings.get("KAFKA")})

    async def erase(self, request: Request) -> Response:
        self.tokens.require(request, "admin")
        try:
            erasure = msgspec.json.decode(await read_body(request), type=Erasure)
        except msgspec.DecodeError as error:
            raise HTTPException(400, str(error)) from error
        await run_in_threadpool(erase_runs, self.warehouse, erasure.run_ids)
        return JSONResponse({"erased": len(erasure.run_ids)})
