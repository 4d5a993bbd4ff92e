"""Runs, as the watch sees them."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

import msgspec

from runmeter_schemas.identity import content_id
from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse


class Job(NamedTuple):
    """A job in `test` has its own history and incidents, apart from the same job in `prod`."""

    project: str | None = None
    name: str | None = None
    context: str | None = None


@lru_cache(65_536)
def job_id(job: Job) -> str:
    return content_id(*(part or "" for part in job))[:16]


def fits(name: str | None, *patterns: str) -> bool:
    """Whether the name matches any of the patterns, in which only * is special."""
    escaped = (pattern.replace("[", "[[]").replace("?", "[?]") for pattern in patterns)
    return "*" in patterns or any(fnmatchcase(name or "", pattern) for pattern in escaped)


class RunId(msgspec.Struct, gc=False):
    run_id: str


class MeterTotal(msgspec.Struct, gc=False):
    run_id: str
    step: str | None
    label: str
    count: int
    banded: bool = False
    reference: int | None = None
    band: str | None = None

    @property
    def path(self) -> str:
        return f"{self.step}/{self.label}" if self.step else self.label


class RunFacts(msgspec.Struct, gc=False):
    """A row of `run_facts`."""

    run_id: str
    source: str
    source_id: str | None
    project: str | None
    name: str | None = msgspec.field(name="job")
    context: str | None
    host: str | None
    user: str | None
    status: str
    started_at: datetime | None
    ended_at: datetime | None
    duration_ms: int | None
    message: str | None
    code: int | None
    errors: int
    warnings: int
    events_received: int
    events_expected: int | None
    parameters: str | None
    replay_of: str | None
    heartbeat_s: int | None
    first_seen_at: datetime
    last_seen_at: datetime
    received_at: datetime
    silent_after: datetime
    parent_id: str | None
    root_id: str | None
    alias: str | None
    parent_alias: str | None
    root_alias: str | None
    imported: bool  # read from a tool's logs, and not reported as it ran

    @property
    def job(self) -> Job:
        return Job(self.project, self.name, self.context)

    @property
    def began(self) -> datetime:
        """Its start, but never after its arrival: a clock set far ahead must not vouch for runs to come."""
        return min(self.started_at or self.first_seen_at, self.received_at)

    @property
    def ended(self) -> datetime:
        """When it ended or was last heard from, with the same correction of the clock as `began`."""
        took = (self.ended_at or self.last_seen_at) - (self.started_at or self.first_seen_at)
        return self.began + max(took, timedelta(0))

    @property
    def complete(self) -> bool:
        return self.events_received >= (self.events_expected or 0)


def fetch_runs(warehouse: Warehouse, run_ids: Iterable[str]) -> list[RunFacts]:
    return records.look_up(warehouse, RunFacts, "watch_runs", run_ids)


def fetch_meters(
    warehouse: Warehouse, run_ids: Iterable[str], query: str = "watch_meter_totals"
) -> dict[str, list[MeterTotal]]:
    meters = defaultdict(list)
    for meter in records.look_up(warehouse, MeterTotal, query, run_ids):
        meters[meter.run_id].append(meter)
    return meters
