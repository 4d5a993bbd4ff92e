"""What a process does besides answering requests: the pipeline, the watch and the gateway's heartbeat."""

import asyncio

from runmeter_common.settings import Settings
from runmeter_streams.app import PipelineApp, consumer_group
from runmeter_streams.consumer import ConsumerLoop
from runmeter_streams.kafka_admin import KafkaAdmin
from runmeter_streams.watermark import GatewayHeartbeat
from runmeter_warehouse import uptime
from runmeter_warehouse.connection import Warehouse
from runmeter_watch.leadership import CHECK_INTERVAL_S, Leadership


class Services(PipelineApp):
    """The Faust app of a process that is a `worker`, a `gateway` or both. The store must be migrated."""

    def __init__(self, settings: Settings, warehouse: Warehouse, *, worker: bool, gateway: bool) -> None:
        super().__init__(settings)
        self.watch: Leadership | None = None
        if gateway:
            heartbeat = GatewayHeartbeat(warehouse, KafkaAdmin(settings) if settings.kafka else None)
            self.every(uptime.INTERVAL_S, "the gateway's heartbeat", heartbeat.beat)
        if worker:
            consumer = None
            if settings.kafka:
                group = consumer_group(settings, warehouse)
                consumer = ConsumerLoop(settings, warehouse, group, self.on_batch_stored)
            self.watch = Leadership(settings, warehouse, consumer.is_leader if consumer else None)
            if consumer:
                consumer.on_revoke = self.watch.on_revoke
            self.add_worker(settings, warehouse, consumer)
            self.every(CHECK_INTERVAL_S, "the watch", self.watch.check)

    def on_batch_stored(self, events: int) -> None:
        if self.watch:
            self.watch.on_batch_stored(events)

    async def on_stop(self) -> None:
        if self.watch:
            await asyncio.to_thread(self.watch.close)
        await super().on_stop()
