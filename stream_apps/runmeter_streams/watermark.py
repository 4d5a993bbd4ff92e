"""Record how far ingestion has got. Silence is judged by this, not by the clock."""

from datetime import datetime
from typing import NamedTuple

from runmeter_common.clock import Clock, utc_now
from runmeter_streams.kafka_admin import KafkaAdmin, Partition
from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.uptime import Interval


class GatewayHeartbeat:
    """Call `beat` every INTERVAL_S in each process that takes events over HTTP."""

    def __init__(self, warehouse: Warehouse, kafka: KafkaAdmin | None, clock: Clock = utc_now) -> None:
        self.warehouse = warehouse
        self.kafka = kafka
        self.clock = clock
        self.uptime = Interval(clock(), clock())

    def beat(self) -> None:
        if self.kafka:
            self.kafka.end_offsets()  # raises if Kafka is away, when this gateway can take nothing
        interval = self.uptime.extended(self.clock())
        records.write(self.warehouse, "gateway_spells", [interval])
        self.uptime = interval


class Goal(NamedTuple):
    watermark: datetime
    ends: dict[Partition, int]


class Watermark:
    """Call `check` every INTERVAL_S. With no `kafka`, whatever was accepted is already stored."""

    def __init__(
        self, warehouse: Warehouse, kafka: KafkaAdmin | None, group: str, clock: Clock = utc_now
    ) -> None:
        self.warehouse = warehouse
        self.kafka = kafka
        self.group = group
        self.clock = clock
        self.healthy = Interval(clock(), clock())
        self.goal: Goal | None = None

    def check(self) -> None:
        healthy = self.healthy.extended(self.clock())
        watermark = self._offered_until(healthy.until) if healthy.settled else None
        ends = self.kafka.end_offsets() if self.kafka else {}
        if self.goal is None and watermark:
            self.goal = Goal(watermark, ends)
        if self.goal and self._reached(self.goal.ends, ends):
            self._record(self.goal)
            self.goal = None
        self.healthy = healthy

    def _offered_until(self, now: datetime) -> datetime | None:
        """While every gateway is down, clients hold their events, and an idle topic says nothing."""
        intervals = records.read(self.warehouse, Interval, "gateway_uptime") if self.kafka else []
        if not intervals:
            return now
        return max((min(interval.until, now) for interval in intervals if interval.settled), default=None)

    def _reached(self, goal: dict[Partition, int], ends: dict[Partition, int]) -> bool:
        """A partition that has since been emptied or deleted has nothing left to wait for."""
        committed = self.kafka.committed_offsets(self.group) if self.kafka else {}
        return all(
            committed.get(partition, 0) >= min(end, ends.get(partition, 0)) for partition, end in goal.items()
        )

    def _record(self, goal: Goal) -> None:
        rows = [
            {"topic": topic, "partition": number, "offset": end, "through": goal.watermark}
            for (topic, number), end in (goal.ends or {("", 0): 0}).items()
        ]
        records.write(self.warehouse, "progress", rows)
