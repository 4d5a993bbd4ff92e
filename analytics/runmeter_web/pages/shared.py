"""What every page shares: signing in first, a memory budget, and errors put in words."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from runmeter_warehouse.reading.memory_budget import within_budget
from runmeter_warehouse.reading.reader import Reader
from runmeter_web.problems import EXPECTED, describe
from runmeter_web.rendering import here, render
from runmeter_web.requests import filters

Context = dict[str, Any]
View = Callable[[Request, Reader], Context | Response]


def page(path: str, template: str, view: View, is_signed_in: Callable[[Request], bool]) -> Route:
    def response(request: Request, reader: Reader) -> Response:
        if isinstance(answer := view(request, reader), Response):
            return answer
        return render(request, template, answer, answer.get("status_code", 200))

    def endpoint(request: Request) -> Response:
        try:
            if not is_signed_in(request):
                return sign_in_form(request, here(request))
            return respond(request, lambda reader: response(request, reader))
        except EXPECTED as error:
            return problem(request, error)

    return Route(path, endpoint)


def respond(request: Request, response: Callable[[Reader], Response]) -> Response:
    """Make a response within the memory that readers may have. It may be begun twice."""
    return within_budget(lambda budget: response(Reader(request.app.state.warehouse, budget)))


def problem(request: Request, error: Exception) -> Response:
    status, message = describe(error)
    return render(request, "problem.html", {"status": status, "message": message}, status)


def sign_in_form(request: Request, destination: str, message: str = "") -> Response:
    response = render(request, "sign_in.html", {"destination": destination, "message": message}, 401)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def window_end(request: Request, reader: Reader, length: timedelta) -> datetime:
    """The time asked for; else now, unless nothing has run for so long that the window would be empty."""
    asked: datetime | None = filters(request, "run_list", "until")["until"]
    if asked:
        return asked
    now = datetime.now(UTC)
    latest: datetime = next((row["began_at"] for row in reader.query("latest_run")), now)
    return (latest if now - latest > length else max(now, latest)) + timedelta(seconds=1)
