"""What a request asks for, and where it comes from. A bad value raises ParameterError."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from starlette.requests import Request

from runmeter_common.formatting import levels_from, span_of
from runmeter_schemas.levels import LEVELS
from runmeter_warehouse import catalog
from runmeter_warehouse.errors import ParameterError


def all_parameters(request: Request, query: str) -> dict[str, Any]:
    """The URL's values for all the parameters of a named query. It may have no others."""
    return catalog.parse(query, {key: request.query_params.getlist(key) for key in request.query_params})


def parameter(request: Request, name: str, kind: str) -> Any:
    """The URL's value as a ClickHouse type. A blank field has none."""
    return catalog.parse_one(name, kind, [text for text in request.query_params.getlist(name) if text])


def filters(request: Request, query: str, *names: str) -> dict[str, Any]:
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


def is_cross_origin(request: Request) -> bool:
    """Whether another site made the request. Another port of this host is one, though it shares cookies."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    # Browsers send that header only to loopback and HTTPS.
    origin = request.headers.get("origin") or request.headers.get("referer")
    return origin is not None and origin.split("/")[2:3] != [request.headers.get("host")]
