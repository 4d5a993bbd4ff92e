"""Record how far ingestion has got. Silence is judged by this, not by the clock."""

import time
from datetime import UTC, datetime

import pyarrow as pa

from runmeter_streams.kafka_admin import KafkaAdmin, Partition
from runmeter_warehouse.connection import Warehouse

INTERVAL_S = 10
# After a start or an outage, clients need this long to retry what they hold.
SETTLE_S = 60


class Progress:
    """Call `check` every INTERVAL_S. With no `kafka`, whatever was accepted is already stored."""

    def __init__(self, warehouse: Warehouse, kafka: KafkaAdmin | None, group: str) -> None:
        self.warehouse = warehouse
        self.kafka = kafka
        self.group = group
        self.healthy_since = self.last_check = time.time()
        self.goal: tuple[datetime, dict[Partition, int]] | None = None

    def check(self) -> None:
        if time.time() - self.last_check > 3 * INTERVAL_S:  # checks failed, or the machine slept
            self.healthy_since = time.time()
        now = datetime.now(UTC)
        ends = self.kafka.end_offsets() if self.kafka else {}
        if self.goal is None and time.time() - self.healthy_since >= SETTLE_S:
            self.goal = now, ends
        if self.goal and self._reached(self.goal[1], ends):
            self._record(*self.goal)
            self.goal = None
        self.last_check = time.time()

    def _reached(self, goal: dict[Partition, int], ends: dict[Partition, int]) -> bool:
        """A partition that has since been emptied or deleted has nothing left to wait for."""
        committed = self.kafka.committed_offsets(self.group) if self.kafka else {}
        return all(
            committed.get(partition, 0) >= min(end, ends.get(partition, 0)) for partition, end in goal.items()
        )

    def _record(self, through: datetime, ends: dict[Partition, int]) -> None:
        rows = [
            {"topic": topic, "partition": number, "offset": end, "through": through}
            for (topic, number), end in (ends or {("", 0): 0}).items()
        ]
        self.warehouse.insert("progress", pa.Table.from_pylist(rows))
