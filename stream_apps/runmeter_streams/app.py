"""The Faust app, which starts, times, supervises and stops a worker's services.

Events bypass Faust's streams: those handle one message at a time, and commit past a failed write.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any

import faust
import faust.app
from confluent_kafka import KafkaException

from runmeter_common.settings import Settings
from runmeter_streams import watermark
from runmeter_streams.consumer import ConsumerLoop
from runmeter_streams.kafka_admin import KafkaAdmin
from runmeter_warehouse import uptime
from runmeter_warehouse.connection import Warehouse, WarehouseError
from runmeter_warehouse.migrate import store_id
from runmeter_watch.leadership import CHECK_INTERVAL_S, Leadership

log = logging.getLogger(__name__)

MAX_REST_S = 5


class WorkerApp(faust.App):
    class BootStrategy(faust.app.BootStrategy):
        enable_kafka = False
        enable_web = False
        enable_sensors = False

    def every(self, seconds: float, work: Callable[[], None]) -> None:
        """Run blocking work with at least this pause between turns. A failure only costs a turn."""

        async def turns() -> None:
            failures = 0
            while not self.should_stop:
                began = time.monotonic()
                try:
                    await asyncio.to_thread(work)
                    failures = 0
                except (KafkaException, WarehouseError) as error:
                    failures += 1  # one is usual, as when a broker restarts
                    log.log(
                        logging.WARNING if failures > 1 else logging.INFO, "%s: %s", work.__qualname__, error
                    )
                except Exception:  # ingestion must go on
                    failures += 1
                    log.exception("%s failed", work.__qualname__)
                # Long turns rest for longer, which leaves the processor to ingestion.
                rest = 2 * failures or 3 * (time.monotonic() - began)
                await self.sleep(max(seconds, min(rest, MAX_REST_S)))

        self.task(turns)


class WatchService(faust.Service):
    def __init__(self, duty: Leadership, **options: Any) -> None:
        super().__init__(**options)
        self.duty = duty

    async def on_stop(self) -> None:
        self.duty.chosen = lambda: False
        await asyncio.to_thread(self.duty.resign)


class ConsumerService(faust.Service):
    def __init__(self, ingest: ConsumerLoop, **options: Any) -> None:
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


def create_worker(
    settings: Settings, warehouse: Warehouse, *, works: bool = True, serves: bool = False
) -> WorkerApp:
    """For a process that `works` on events, `serves` the gateway, or both. Call it inside the event loop."""
    app = WorkerApp(
        "runmeter", broker="confluent://unused", datadir=settings.home / "faust", web_enabled=False
    )
    kafka = KafkaAdmin(settings) if settings.kafka else None
    if serves:
        app.every(uptime.INTERVAL_S, watermark.GatewayHeartbeat(warehouse, kafka).beat)
    if works:
        group = consumer_group(warehouse)
        ingest = ConsumerLoop(settings, warehouse, group) if kafka else None
        duty = Leadership(settings, warehouse, (lambda: ingest.owns_first_partition) if ingest else None)
        if ingest:
            ingest.on_revoke = duty.relieved.set
            app.add_dependency(ConsumerService(ingest))
        app.add_dependency(WatchService(duty))
        app.every(uptime.INTERVAL_S, watermark.Watermark(warehouse, kafka, group).check)
        app.every(CHECK_INTERVAL_S, duty.check)
    return app
