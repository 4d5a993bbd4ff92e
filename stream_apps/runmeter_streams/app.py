"""The Faust app, which starts, times, supervises and stops a worker's services.

Events bypass Faust's streams: those handle one message at a time, and commit past a failed write.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import faust
import faust.app
from confluent_kafka import KafkaException

from runmeter.settings import Settings
from runmeter_streams import progress
from runmeter_streams.ingest import Ingest
from runmeter_streams.kafka_admin import KafkaAdmin
from runmeter_warehouse.connection import Warehouse, WarehouseError
from runmeter_warehouse.migrate import store_id

log = logging.getLogger(__name__)


class WorkerApp(faust.App):
    class BootStrategy(faust.app.BootStrategy):
        enable_kafka = False
        enable_web = False
        enable_sensors = False

    def every(self, seconds: float, work: Callable[[], None]) -> None:
        """Run blocking work on a timer. An outage of Kafka or ClickHouse only skips a turn."""

        async def turn() -> None:
            try:
                await asyncio.to_thread(work)
            except (KafkaException, WarehouseError) as error:
                log.warning("%s: %s", work.__qualname__, error)

        self.timer(seconds, name=work.__qualname__)(turn)


class IngestService(faust.Service):
    def __init__(self, ingest: Ingest, **options: Any) -> None:
        super().__init__(**options)
        self.ingest = ingest

    async def on_start(self) -> None:
        self.running = asyncio.ensure_future(asyncio.to_thread(self.ingest.run))
        self.add_future(asyncio.shield(self.running))  # a failure crashes the app

    async def on_stop(self) -> None:
        self.ingest.stopping.set()
        await asyncio.wait([self.running])


def consumer_group(warehouse: Warehouse) -> str:
    """One group a store, so that a trial store on the same Kafka takes no events away from the real one."""
    return warehouse.settings.get("KAFKA_GROUP_ID") or f"runmeter-{store_id(warehouse)[:8]}"


def create_worker(settings: Settings, warehouse: Warehouse) -> WorkerApp:
    """With no Kafka in `settings`, only the timers run. Call it inside the event loop."""
    app = WorkerApp(
        "runmeter", broker="confluent://unused", datadir=settings.home / "faust", web_enabled=False
    )
    group = consumer_group(warehouse)
    kafka = KafkaAdmin(settings) if settings.kafka else None
    if kafka:
        app.add_dependency(IngestService(Ingest(settings, warehouse, group)))
    app.every(progress.INTERVAL_S, progress.Progress(warehouse, kafka, group).check)
    return app
