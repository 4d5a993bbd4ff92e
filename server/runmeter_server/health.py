"""Routes for probes and Prometheus, on servers and workers alike."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from confluent_kafka import KafkaException
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from runmeter_common.settings import Settings
from runmeter_server.tokens import Tokens
from runmeter_streams import metrics
from runmeter_streams.app import consumer_group
from runmeter_streams.kafka_admin import KafkaAdmin
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.errors import WarehouseError
from runmeter_warehouse.maintenance.dead_letters import count_dead_letters

_FRESH_S = 2
_STUCK_S = 5
_KAFKA_WAIT_S = 3


class Health:
    def __init__(self, settings: Settings, warehouse: Warehouse, tokens: Tokens, *, consumes: bool) -> None:
        self.settings = settings
        self.warehouse = warehouse
        self.tokens = tokens
        self.kafka = KafkaAdmin(settings, _KAFKA_WAIT_S) if settings.kafka else None
        self.probes: dict[str, Callable[[], object]] = {"clickhouse": lambda: warehouse.query("ping")}
        if self.kafka:
            self.probes["kafka"] = self.kafka.cluster
        # A gateway in front of Kafka can take events while ClickHouse is away.
        self.needs = {"kafka"} if self.kafka and not consumes else set(self.probes)
        self.reachable = dict.fromkeys(self.probes, True)
        self.probed_at = 0.0
        self.probing = threading.Lock()
        self.awaited = ("", 0.0)  # the service that is being asked, and since when
        self.routes = [
            Route("/healthz", self.alive),
            Route("/readyz", self.ready),
            Route("/metrics", self.scrape),
        ]

    async def alive(self, request: Request) -> Response:
        return JSONResponse({"status": "ok", "kafka": self.settings.kafka_servers})

    def ready(self, request: Request) -> Response:
        self._probe()
        return JSONResponse(self.reachable, 200 if all(map(self.reachable.get, self.needs)) else 503)

    def scrape(self, request: Request) -> Response:
        self.tokens.require(request, "read")
        self._probe()
        with suppress(WarehouseError, KafkaException):  # the last figures stand
            if self.reachable["clickhouse"]:
                metrics.DEAD_LETTERS.set(count_dead_letters(self.warehouse))
            if self.kafka and self.reachable["kafka"]:
                for partition, lag in self.kafka.lag(consumer_group(self.settings, self.warehouse)).items():
                    metrics.LAG.labels(*partition).set(lag)
        return Response(generate_latest(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def _probe(self) -> None:
        """One at a time and not too often, since asking needs no token."""
        if time.monotonic() < self.probed_at + _FRESH_S:
            return
        if not self.probing.acquire(blocking=False):
            service, since = self.awaited
            if service and time.monotonic() > since + _STUCK_S:
                self._note(service, False)
            return
        try:
            for service, probe in self.probes.items():
                self.awaited = service, time.monotonic()
                try:
                    probe()
                    self._note(service, True)
                except (WarehouseError, KafkaException):
                    self._note(service, False)
            self.probed_at = time.monotonic()
        finally:
            self.awaited = "", 0.0
            self.probing.release()

    def _note(self, service: str, reachable: bool) -> None:
        self.reachable[service] = reachable
        metrics.REACHABLE.labels(service).set(reachable)
