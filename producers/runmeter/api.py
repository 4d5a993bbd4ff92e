"""Requests to a runmeter server."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import urlencode, urlsplit

import msgspec

from runmeter.settings import Scope, Settings

if TYPE_CHECKING:
    from http.client import HTTPResponse

_CHUNK_BYTES = 2**20


class ServerError(Exception):
    """The server refused a request (`status` says how) or could not be reached (`status` is None)."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def exchange(
    base: str, path: str, headers: Mapping[str, str], body: bytes | None, timeout: float
) -> Iterator["HTTPResponse"]:
    """GET, or POST when there is a body. Redirects are never followed, so credentials go nowhere else."""
    import http.client  # with ssl and email, it is a quarter of a command's start

    url = urlsplit(base)
    address = url.netloc.rpartition("@")[2]
    connect = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    try:
        with closing(connect(address, timeout=timeout)) as connection:
            connection.request("GET" if body is None else "POST", url.path + path, body, headers)
            yield connection.getresponse()
    except (OSError, http.client.HTTPException) as error:
        raise ServerError(f"cannot reach {url.scheme}://{address}{url.path} ({error})") from error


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
    """Returns the JSON answer."""
    given = {name: value for name, value in (query or {}).items() if value is not None}
    target = path + (f"?{urlencode(given, doseq=True)}" if given else "")
    headers = {"Content-Type": content_type, **_authorization(settings, scope)}
    with exchange(settings.url, target, headers, body, timeout) as response:
        return _answer(settings, response)


def download(settings: Settings, scope: Scope, path: str, file: IO[bytes], timeout: float) -> None:
    with exchange(settings.url, path, _authorization(settings, scope), None, timeout) as response:
        if response.status != 200:
            _answer(settings, response)
        file.writelines(iter(lambda: response.read(_CHUNK_BYTES), b""))
        if response.length:
            raise ConnectionError(f"the answer ended {response.length:,} bytes early")


def _authorization(settings: Settings, scope: Scope) -> dict[str, str]:
    token = settings.token(scope)
    return {"Authorization": f"Bearer {token}"} if token else {}


def _answer(settings: Settings, response: "HTTPResponse") -> Any:
    try:
        answer = msgspec.json.decode(response.read())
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
