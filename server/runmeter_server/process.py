"""Put the parts of a server process together, and run them until a signal comes."""

import asyncio
import gc
import logging
import signal
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import click
import uvicorn
from confluent_kafka import KafkaException
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.types import ASGIApp

from runmeter_common.settings import SettingError, Settings
from runmeter_server.admin.dismissals import dismissal_routes
from runmeter_server.admin.routes import Operations
from runmeter_server.app import create_app
from runmeter_server.gateway.batcher import RequestBatcher
from runmeter_server.gateway.forwarder import Forwarder
from runmeter_server.gateway.routes import Gateway
from runmeter_server.health import Health
from runmeter_server.limits import BoundedHeaders, Throttle
from runmeter_server.tokens import Tokens
from runmeter_streams.app import create_worker
from runmeter_streams.kafka_admin import KafkaAdmin
from runmeter_streams.write.erasure import SWEEP_INTERVAL_S, expire
from runmeter_streams.write.store import store
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.errors import SetupError, StatementRefused, WarehouseError
from runmeter_warehouse.migrate import migrate
from runmeter_watch.config import load_config
from runmeter_web.sessions import sign_in_path

log = logging.getLogger("runmeter")

USUAL_START_S = 1.5


def prepare(warehouse: Warehouse, listener: socket.socket | None = None) -> None:
    """Make the tables and topics, waiting for ClickHouse and Kafka for as long as they are away."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    load_config(warehouse.settings)  # a mistake in it should not wait for an outage to end
    with _turning_away(listener, warehouse.settings) if listener else nullcontext():
        _until_it_works("ClickHouse", warehouse, lambda: migrate(warehouse))
        if warehouse.settings.kafka:
            _until_it_works("Kafka", warehouse, KafkaAdmin(warehouse.settings).create_missing_topics)


@contextmanager
def _turning_away(listener: socket.socket, settings: Settings) -> Iterator[None]:
    """Answer 503 while a start is slow. A job that posts would otherwise hang until it was over."""
    answer = JSONResponse({"error": "runmeter is still starting"}, 503, {"Retry-After": "2"})
    server = _http_server(answer, settings, lifespan="off")
    serving = threading.Timer(USUAL_START_S, lambda: server.run([listener.dup()]))
    serving.start()
    try:
        yield
    finally:
        serving.cancel()
        server.should_exit = True
        serving.join()


def web_app(warehouse: Warehouse, tokens: Tokens) -> ASGIApp:
    settings = warehouse.settings
    intake = RequestBatcher(Forwarder(warehouse) if settings.kafka else partial(store, warehouse=warehouse))
    routes = [
        *Gateway(settings, tokens, intake).routes,
        *Health(warehouse, tokens, consumes=False).routes,
        *Operations(warehouse, tokens).routes,
        *dismissal_routes(warehouse, tokens),
    ]
    return Throttle(create_app(warehouse, tokens, routes), settings)


def worker_app(warehouse: Warehouse) -> ASGIApp:
    return Starlette(routes=Health(warehouse, Tokens(warehouse.settings), consumes=True).routes)


def sign_in_advice(url: str, tokens: Tokens) -> str:
    """A link only for a terminal: anything else is likely to be a log."""
    return (
        url + sign_in_path(tokens.of("read")[0]) if sys.stdout.isatty() else "run `runmeter open` to sign in"
    )


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise click.ClickException(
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
    warehouse: Warehouse,
    *,
    work: bool,
    gateway: bool,
    web: tuple[ASGIApp, socket.socket] | None,
    on_ready: Callable[[], None] = lambda: None,
) -> None:
    # A batch is many short-lived objects and no cycles. Frequent collection would double its cost.
    gc.freeze()
    gc.set_threshold(200_000)
    # The writer needs the interpreter briefly but often, and would wait 5 ms each time for the decoder.
    sys.setswitchinterval(0.0005)
    asyncio.run(_run(warehouse, work, gateway, web, on_ready))


def stop_like_ctrl_c() -> None:
    """Let SIGTERM unwind a process that is still starting."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


async def _run(
    warehouse: Warehouse,
    work: bool,
    gateway: bool,
    web: tuple[ASGIApp, socket.socket] | None,
    on_ready: Callable[[], None],
) -> None:
    # The default is 5 threads on one core, all of which the timers hold while ClickHouse is silent.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    ends: list[asyncio.Future[Any]] = [asyncio.ensure_future(stop.wait())]
    worker = create_worker(warehouse.settings, warehouse, works=work, serves=gateway)
    if work:

        def apply_retention() -> None:
            expire(warehouse)

        worker.every(SWEEP_INTERVAL_S, apply_retention)
    await worker.start()
    ends.append(asyncio.ensure_future(worker.wait_for_stopped()))
    if web:
        server = _http_server(web[0], warehouse.settings)
        ends.append(serving := asyncio.ensure_future(server.serve([web[1]])))
    ready = asyncio.ensure_future(asyncio.to_thread(on_ready))
    ready.add_done_callback(lambda done: stop.set() if done.exception() else None)
    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)

    if web:
        server.should_exit = True
        await serving
    crash = worker.crash_reason
    await worker.stop()
    if crash:
        raise click.ClickException(f"the worker stopped: {crash!r}")
    await ready


def _http_server(app: ASGIApp, settings: Settings, **options: Any) -> uvicorn.Server:
    options |= {"log_config": None, "access_log": False}  # a URL may hold a sign-in code
    options |= _tls_files(settings)
    return uvicorn.Server(uvicorn.Config(app, http=BoundedHeaders, timeout_graceful_shutdown=10, **options))


def _tls_files(settings: Settings) -> dict[str, Any]:
    certificate, key = settings.get("TLS_CERT"), settings.get("TLS_KEY")
    if not certificate and not key:
        return {}
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate or "", key)
    except OSError as error:
        raise SettingError(
            f"RUNMETER_TLS_CERT and RUNMETER_TLS_KEY must be a pair of PEM files ({error})"
        ) from error
    return {"ssl_certfile": certificate, "ssl_keyfile": key}


def _until_it_works(name: str, warehouse: Warehouse, action: Callable[[], object]) -> None:
    pause = 1
    while True:
        try:
            action()
            return
        except (SetupError, StatementRefused) as error:
            raise click.ClickException(f"ClickHouse refused to be set up: {error}") from error
        except (WarehouseError, KafkaException) as error:
            if isinstance(error, WarehouseError) and warehouse.embedded:
                raise click.ClickException(f"the embedded store did not open: {error}") from error
            log.warning("waiting for %s: %s", name, error)
            time.sleep(pause)
            pause = min(2 * pause, 10)
