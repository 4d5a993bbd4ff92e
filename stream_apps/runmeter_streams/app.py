"""The pipeline as a Faust app, which starts, times, supervises and stops its services.

Events bypass Faust's streams: those handle one message at a time, and commit past a failed write.
"""

import asyncio
import gc
import logging
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import faust
import faust.app
from confluent_kafka import KafkaException

from runmeter_common.settings import Settings
from runmeter_streams.consumer import ConsumerLoop
from runmeter_streams.kafka_admin import KafkaAdmin
from runmeter_streams.watermark import Watermark
from runmeter_streams.write.erasure import apply_retention
from runmeter_warehouse import uptime
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.errors import WarehouseError
from runmeter_warehouse.migrate import store_id

log = logging.getLogger(__name__)

MAX_REST_S = 5
RETENTION_INTERVAL_S = 900


class PipelineApp(faust.App):
    class BootStrategy(faust.app.BootStrategy):
        enable_kafka = False
        enable_web = False
        enable_sensors = False

    def __init__(self, settings: Settings) -> None:
        # Faust insists on a broker. This scheme is the one whose driver does not import aiokafka.
        super().__init__("runmeter", broker="confluent://unused", datadir=settings.home / "faust")

    async def on_first_start(self) -> None:
        # The default is 5 threads on one core, all of which the timers hold while ClickHouse is silent.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
        # A batch is many short-lived objects and no cycles. Frequent collection would double its cost.
        gc.freeze()
        gc.set_threshold(200_000)
        # The writer needs the interpreter briefly but often, and would wait 5 ms each time for the decoder.
        sys.setswitchinterval(0.0005)
        await super().on_first_start()

    def add_worker(self, settings: Settings, warehouse: Warehouse, consumer: ConsumerLoop | None) -> None:
        """Run the consumer, if there is Kafka, and the timers of the watermark and of retention."""
        if consumer:
            self.add_dependency(ConsumerService(consumer))
        kafka = KafkaAdmin(settings) if consumer else None
        watermark = Watermark(warehouse, kafka, consumer.group if consumer else "")
        self.every(uptime.INTERVAL_S, "the watermark", watermark.check)
        self.every(RETENTION_INTERVAL_S, "retention", partial(apply_retention, warehouse))

    def every(self, seconds: float, name: str, work: Callable[[], None]) -> None:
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
                    log.log(logging.WARNING if failures > 1 else logging.INFO, "%s: %s", name, error)
                except Exception:  # ingestion must go on
                    failures += 1
                    log.exception("%s failed", name)
                # Long turns rest for longer, which leaves the CPU to ingestion.
                rest = 2 * failures or 3 * (time.monotonic() - began)
                await self.sleep(max(seconds, min(rest, MAX_REST_S)))

        self.task(turns)


class ConsumerService(faust.Service):
    def __init__(self, consumer: ConsumerLoop, **options: Any) -> None:
        super().__init__(**options)
        self.consumer = consumer

    async def on_start(self) -> None:
        self.running = asyncio.ensure_future(asyncio.to_thread(self.consumer.run))
        self.add_future(asyncio.shield(self.running))  # a failure crashes the app

    async def on_stop(self) -> None:
        self.consumer.stopping.set()
        await asyncio.wait([self.running])


def consumer_group(settings: Settings, warehouse: Warehouse) -> str:
    """One group a store, so that a trial store on the same Kafka takes no events away from the real one."""
    return settings.kafka_group_id or f"runmeter-{store_id(warehouse)[:8]}"
