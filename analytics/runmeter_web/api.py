"""The JSON API for reading."""

from typing import Any

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from runmeter_streams.bodies import read_body
from runmeter_warehouse.sandbox import MAX_QUERY_BYTES, run_sql


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)


async def sql(request: Request) -> Response:
    request.app.state.tokens.require(request, "read")
    query = (await read_body(request, MAX_QUERY_BYTES)).decode(errors="replace")
    answer = await run_in_threadpool(run_sql, request.app.state.warehouse, query)
    return Json(answer.data)


ROUTES = [Route("/api/v1/sql", sql, methods=["POST"])]
