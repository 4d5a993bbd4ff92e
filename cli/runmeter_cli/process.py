"""Put the parts of a server process together, and run them until a signal comes."""

import asyncio
import gc
import logging
import signal
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import click
import uvicorn
from confluent_kafka import KafkaException
from starlette.applications import Starlette

from runmeter.settings import Settings
from runmeter.transport import KafkaSender
from runmeter_streams.app import create_worker
from runmeter_streams.forward import forward
from runmeter_streams.gateway import Gateway
from runmeter_streams.intake import Intake
from runmeter_streams.kafka_admin import KafkaAdmin
from runmeter_streams.operations import Operations
from runmeter_streams.store import store
from runmeter_streams.tokens import Tokens
from runmeter_warehouse.connection import Warehouse, WarehouseError
from runmeter_warehouse.migrate import migrate
from runmeter_web.app import create_app

log = logging.getLogger("runmeter")


def prepare(warehouse: Warehouse) -> None:
    """Make the tables and topics, waiting for ClickHouse and Kafka for as long as they are away."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    _until_it_works("ClickHouse", warehouse, lambda: migrate(warehouse))
    if warehouse.settings.kafka:
        _until_it_works("Kafka", warehouse, KafkaAdmin(warehouse.settings).create_missing_topics)


def web_app(warehouse: Warehouse, tokens: Tokens) -> Starlette:
    settings = warehouse.settings
    if settings.kafka:
        intake = Intake(partial(forward, sender=KafkaSender(settings, timeout=20), warehouse=warehouse))
    else:
        intake = Intake(partial(store, warehouse=warehouse))
    routes = [*Gateway(settings, tokens, intake).routes, *Operations(warehouse, tokens).routes]
    return create_app(warehouse, tokens, routes)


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
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    settings.served_url_file.write_text(url)
    return url


def run(
    warehouse: Warehouse,
    *,
    work: bool,
    web: tuple[Starlette, socket.socket] | None = None,
    on_ready: Callable[[], None] = lambda: None,
) -> None:
    # A batch is many short-lived objects and no cycles. Frequent collection would double its cost.
    gc.freeze()
    gc.set_threshold(200_000)
    asyncio.run(_run(warehouse, work, web, on_ready))


def stop_like_ctrl_c() -> None:
    """Let SIGTERM unwind a process that is still starting."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


async def _run(
    warehouse: Warehouse,
    work: bool,
    web: tuple[Starlette, socket.socket] | None,
    on_ready: Callable[[], None],
) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    ends: list[asyncio.Future[Any]] = [asyncio.ensure_future(stop.wait())]
    worker = create_worker(warehouse.settings, warehouse) if work else None
    if worker:
        await worker.start()
        ends.append(asyncio.ensure_future(worker.wait_for_stopped()))
    if web:
        server = uvicorn.Server(
            uvicorn.Config(web[0], log_config=None, access_log=False, timeout_graceful_shutdown=10)
        )
        ends.append(serving := asyncio.ensure_future(server.serve([web[1]])))
    ready = asyncio.ensure_future(asyncio.to_thread(on_ready))
    ready.add_done_callback(lambda done: stop.set() if done.exception() else None)
    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)

    if web:
        server.should_exit = True
        await serving
    if worker:
        crash = worker.crash_reason
        await worker.stop()
        if crash:
            raise click.ClickException(f"the worker stopped: {crash!r}")
    await ready


def _until_it_works(name: str, warehouse: Warehouse, action: Callable[[], object]) -> None:
    pause = 1
    while True:
        try:
            action()
            return
        except (WarehouseError, KafkaException) as error:
            if isinstance(error, WarehouseError) and warehouse.embedded:
                raise click.ClickException(f"the embedded store did not open: {error}") from error
            log.warning("waiting for %s: %s", name, error)
            time.sleep(pause)
            pause = min(2 * pause, 10)
