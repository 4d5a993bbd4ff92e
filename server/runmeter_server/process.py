"""Run an ASGI app and the Faust app in one process, until a signal comes."""

import asyncio
import signal
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from starlette.responses import JSONResponse
from starlette.types import ASGIApp

from runmeter_common.settings import SettingError, Settings
from runmeter_server.limits import BoundedHeaders
from runmeter_server.services import Services
from runmeter_server.sessions import sign_in_path
from runmeter_server.startup import ProcessError
from runmeter_server.tokens import Tokens

USUAL_START_S = 1.5


@contextmanager
def unavailable(settings: Settings, listener: socket.socket) -> Iterator[None]:
    """Answer 503 if this block is slow. A job that posts would otherwise hang until it was over."""
    answer = JSONResponse({"error": "runmeter is still starting"}, 503, {"Retry-After": "2"})
    server = _http_server(answer, settings)
    serving = threading.Timer(USUAL_START_S, lambda: server.run([listener.dup()]))
    serving.start()
    try:
        yield
    finally:
        serving.cancel()
        server.should_exit = True
        serving.join()


def sign_in_advice(url: str, tokens: Tokens) -> str:
    """A link only for a terminal: anything else is likely to be a log."""
    return (
        url + sign_in_path(tokens.of("read")[0]) if sys.stdout.isatty() else "run `runmeter open` to sign in"
    )


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ProcessError(
            f"cannot listen on port {port}: {error.strerror}. Choose another with --port"
        ) from error


def claim_url(settings: Settings, listener: socket.socket) -> str:
    """Note the address at which this account's clients may use the stored tokens."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    scheme = "https" if _tls_files(settings) else "http"
    url = f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
    settings.served_url_file.write_text(url)
    return url


def run(
    settings: Settings,
    services: Services,
    web: tuple[ASGIApp, socket.socket] | None,
    on_ready: Callable[[], None],
) -> None:
    """Returns after SIGINT or SIGTERM. Raises ProcessError if a service crashes, or what `on_ready` does."""

    async def until_stopped() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await services.start()
        ends: list[asyncio.Future[Any]] = [
            asyncio.ensure_future(stop.wait()),
            asyncio.ensure_future(services.wait_for_stopped()),
        ]
        if web:
            server = _http_server(web[0], settings)
            ends.append(serving := asyncio.ensure_future(server.serve([web[1]])))
        ready = asyncio.ensure_future(asyncio.to_thread(on_ready))
        ready.add_done_callback(lambda done: stop.set() if done.exception() else None)
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)

        if web:
            server.should_exit = True
            await serving
        crash = services.crash_reason
        await services.stop()
        if crash:
            raise ProcessError(f"the worker stopped: {crash!r}")
        await ready

    asyncio.run(until_stopped())


def _http_server(app: ASGIApp, settings: Settings) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http=BoundedHeaders,
        lifespan="off",
        timeout_graceful_shutdown=10,
        log_config=None,
        access_log=False,  # a URL may hold a sign-in code
        **_tls_files(settings),
    )
    return uvicorn.Server(config)


def _tls_files(settings: Settings) -> dict[str, Any]:
    certificate, key = settings.tls_cert, settings.tls_key
    if not certificate and not key:
        return {}
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate or "", key)
    except OSError as error:
        raise SettingError(
            f"RUNMETER_TLS_CERT and RUNMETER_TLS_KEY must be a pair of PEM files ({error})"
        ) from error
    return {"ssl_certfile": certificate, "ssl_keyfile": key}
