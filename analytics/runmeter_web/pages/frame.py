"""What every page shares: signing in first, filters read from the URL, and errors put in words."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from runmeter_common.formatting import LEVELS, levels_from, span_of
from runmeter_warehouse import catalog
from runmeter_warehouse.catalog import ParameterError
from runmeter_warehouse.reading.reader import Reader, respond
from runmeter_web.problems import EXPECTED, describe
from runmeter_web.rendering import here, render
from runmeter_web.sessions import sessions_of

Context = dict[str, Any]


def page(path: str, template: str, view: Callable[[Request, Reader], Context | Response]) -> Route:
    def response(request: Request, reader: Reader) -> Response:
        if isinstance(answer := view(request, reader), Response):
            return answer
        return render(request, template, answer, answer.get("status_code", 200))

    def endpoint(request: Request) -> Response:
        try:
            if not sessions_of(request.app.state.tokens).admits(request):
                return sign_in_form(request, here(request))
            return respond(request, lambda reader: response(request, reader))
        except EXPECTED as error:
            return problem(request, error)

    return Route(path, endpoint)


def problem(request: Request, error: Exception) -> Response:
    status, message = describe(error)
    return render(request, "problem.html", {"status": status, "message": message}, status)


def sign_in_form(request: Request, destination: str, message: str = "") -> Response:
    response = render(request, "sign_in.html", {"destination": destination, "message": message}, 401)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def parameter(request: Request, name: str, kind: str) -> Any:
    """The URL's value as a ClickHouse type. A blank field has none."""
    return catalog.parse_one(name, kind, [text for text in request.query_params.getlist(name) if text])


def filters(request: Request, query: str, *names: str) -> Context:
    """The URL's values for these parameters of a named query."""
    types = catalog.parameter_types(query)
    values = {name: parameter(request, name, types[name]) for name in names}
    if "since" in names and values["since"] is None and (last := period(request)):
        values["since"] = (values.get("until") or datetime.now(UTC)) - last
    return values


def period(request: Request) -> timedelta | None:
    if not (text := request.query_params.get("last")):
        return None
    if not (span := span_of(text)):
        raise ParameterError(f"last must be a span such as 12h or 7d, not {text[:80]!r}")
    return span


def levels(request: Request) -> list[str]:
    level = request.query_params.get("level", "").lower()
    if level and level not in LEVELS:
        raise ParameterError(f"level must be one of {', '.join(LEVELS)}, not {level[:80]!r}")
    return levels_from(level)


def words(text: str) -> list[str]:
    """Split at spaces, except between double quotes."""
    return [phrase or word for phrase, word in re.findall(r'"([^"]+)"|(\S+)', text)]


def window_end(request: Request, reader: Reader, length: timedelta) -> datetime:
    """The time asked for; else now, unless nothing has run for so long that the window would be empty."""
    asked: datetime | None = filters(request, "run_list", "until")["until"]
    if asked:
        return asked
    now = datetime.now(UTC)
    latest: datetime = next((row["began_at"] for row in reader.query("latest_run")), now)
    return (latest if now - latest > length else max(now, latest)) + timedelta(seconds=1)
