"""Requests to a runmeter server."""

import errno
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import urlencode, urlsplit

import msgspec

from runmeter_common.descriptors import identity, move_high
from runmeter_common.settings import Scope, Settings

if TYPE_CHECKING:
    from http.client import HTTPResponse
    from socket import socket

_CHUNK_BYTES = 2**20


class ServerError(Exception):
    """The server refused a request (`status` says how) or could not be reached (`status` is None).

    `brief` means that it is there but busy or hung up, and may do better in a moment.
    """

    def __init__(self, message: str, status: int | None = None, brief: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.brief = brief or (status is not None and (status >= 500 or status in (408, 429)))


@contextmanager
def exchange(
    base: str, path: str, headers: Mapping[str, str], body: bytes | None, timeout: float
) -> Iterator["HTTPResponse"]:
    """GET, or POST when there is a body. Redirects are never followed, so credentials go nowhere else."""
    import http.client  # with ssl and email, it is a quarter of a command's start
    import ssl

    url = urlsplit(base)
    address = url.netloc.rpartition("@")[2]
    connect = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    sockets: dict[int, tuple[int, int] | None] = {}  # the descriptor, and what it was open on

    def create_connection(address: tuple[str, int], *_: object) -> "socket":
        opened = open_socket(address, timeout)
        sockets[opened.fileno()] = identity(opened.fileno())
        return opened

    try:
        connection = connect(address, timeout=timeout)
        connection._create_connection = create_connection  # type: ignore[attr-defined]
        connection.connect()
        ours = connection.sock
        try:
            # A proxy that finds a body too large answers and hangs up without reading it.
            with suppress(ConnectionError, ssl.SSLEOFError):
                connection.request("GET" if body is None else "POST", url.path + path, body, headers)
            yield connection.getresponse()
        finally:
            if ours.fileno() in sockets and identity(ours.fileno()) != sockets[ours.fileno()]:
                ours.detach()  # the job closed it, and the number may be the job's now
            connection.close()
    except (OSError, http.client.HTTPException) as error:
        hung_up = bool(sockets) and not isinstance(error, TimeoutError | ssl.SSLCertVerificationError)
        brief = hung_up or getattr(error, "errno", None) in (errno.EBADF, errno.ENOTSOCK)
        raise ServerError(
            f"cannot reach {url.scheme}://{address}{url.path} ({error})", brief=brief
        ) from error


def open_socket(address: tuple[str, int], timeout: float) -> "socket":
    """As `socket.create_connection`, but the descriptor is out of the job's way before any wait."""
    import socket

    trouble = OSError("the name has no address")
    for family, kind, protocol, _, target in socket.getaddrinfo(*address, type=socket.SOCK_STREAM):
        try:
            descriptor = move_high(socket.socket(family, kind, protocol).detach())
            with ExitStack() as unless_connected:
                opened = unless_connected.enter_context(socket.socket(family, kind, protocol, descriptor))
                opened.settimeout(timeout)
                opened.connect(target)
                unless_connected.pop_all()
            return opened
        except OSError as error:
            trouble = error
    raise trouble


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
