"""The JSON API for reading."""

from collections.abc import Callable
from typing import Any

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from runmeter_server.gateway.bodies import read_body
from runmeter_server.sessions import sign_in_path
from runmeter_warehouse import catalog
from runmeter_warehouse.connection import Row
from runmeter_warehouse.reading import listing, relatives, tree
from runmeter_warehouse.reading.explain import Explanation, explain
from runmeter_warehouse.reading.reader import Reader
from runmeter_warehouse.reading.sandbox import MAX_QUERY_BYTES, run_sql
from runmeter_web.pages.shared import respond
from runmeter_web.requests import all_parameters


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)


async def sql(request: Request) -> Response:
    request.app.state.tokens.require(request, "read")
    query = (await read_body(request, MAX_QUERY_BYTES)).decode(errors="replace")
    return await run_in_threadpool(
        respond, request, lambda reader: Json(run_sql(reader.warehouse, query, reader.budget).data)
    )


def queries(request: Request, reader: Reader) -> list[Row]:
    return [
        {"name": name, "question": catalog.question_of(name), "parameters": catalog.parameter_types(name)}
        for name in catalog.named_queries()
    ]


def query(request: Request, reader: Reader) -> list[Row]:
    name = request.path_params["name"]
    return reader.query(name, **all_parameters(request, name))


def runs(request: Request, reader: Reader) -> list[Row]:
    found = listing.newest_runs(reader, **all_parameters(request, "run_list"))
    listing.add_details(reader, found)
    return listing.with_parent_and_root(reader, found)


def run(request: Request, reader: Reader) -> Row:
    found = [listing.one_run(reader, request.query_params.get("run", ""))]
    return listing.with_parent_and_root(reader, found)[0]


def run_tree(request: Request, reader: Reader) -> list[Row]:
    root = run(request, reader)
    root["attempts"] = [
        {name: attempt[name] for name in ("run_id", "status", "started_at")}
        for attempt in relatives.attempts_of(reader, root)
    ]
    most = None if "all" in request.query_params else tree.SHOWN
    return tree.flatten(reader, tree.build(reader, [root], most).trees[0])


def explanation(request: Request, reader: Reader) -> Explanation:
    return explain(reader, listing.one_run(reader, request.query_params.get("run", "")))


def sign_in_link(request: Request, reader: Reader) -> Row:
    """Signed with the token that asked, so that retiring it ends the session too."""
    tokens, given = request.app.state.tokens, request.headers["authorization"].split()[-1]
    return {"path": sign_in_path(given if tokens.allows(given, "read") else tokens.of("read")[0])}


def _route(path: str, answer: Callable[[Request, Reader], object]) -> Route:
    def endpoint(request: Request) -> Response:
        request.app.state.tokens.require(request, "read")
        return respond(request, lambda reader: Json(answer(request, reader)))

    return Route(f"/api/v1/{path}", endpoint)


ROUTES = [
    Route("/api/v1/sql", sql, methods=["POST"]),
    _route("queries", queries),
    _route("queries/{name}", query),
    _route("runs", runs),
    _route("run", run),
    _route("tree", run_tree),
    _route("explain", explanation),
    _route("sign-in-link", sign_in_link),
]
