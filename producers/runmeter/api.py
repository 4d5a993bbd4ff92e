"""Requests to a runmeter server."""

import http.client
from collections.abc import Mapping
from contextlib import closing
from typing import Any
from urllib.parse import urlencode, urlsplit

import msgspec

from runmeter.settings import Scope, Settings


class ServerError(Exception):
    """The server refused a request (`status` says how) or could not be reached (`status` is None)."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def request(
    settings: Settings,
    scope: Scope,
    path: str,
    *,
    query: Mapping[str, Any] | None = None,
    body: bytes | None = None,
    content_type: str = "application/json",
    timeout: float = 90,
) -> Any:
    """GET, or POST when there is a body, and return the JSON answer. Redirects are never followed."""
    url = urlsplit(settings.url)
    connect = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    headers = {"Content-Type": content_type}
    if token := settings.token(scope):
        headers["Authorization"] = f"Bearer {token}"
    given = {name: value for name, value in (query or {}).items() if value is not None}
    target = url.path + path + (f"?{urlencode(given, doseq=True)}" if given else "")
    try:
        with closing(connect(url.netloc, timeout=timeout)) as connection:
            connection.request("GET" if body is None else "POST", target, body, headers)
            response = connection.getresponse()
            answer = msgspec.json.decode(response.read())
    except (OSError, http.client.HTTPException) as error:
        raise ServerError(f"cannot reach {settings.url} ({error})") from error
    except msgspec.DecodeError:
        answer = None
    if isinstance(answer, dict) and "error" in answer:
        raise ServerError(answer["error"], response.status)
    # 422 lists the events that were refused, after storing the rest.
    if answer is None or response.status not in (200, 422):
        raise ServerError(
            f"{settings.url} answered {response.status}, and not as runmeter does", response.status
        )
    return answer
