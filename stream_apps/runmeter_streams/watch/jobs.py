"""Each job's latest start and latest success, so that the order in which runs arrive does not matter."""

import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec

from runmeter_streams.watch.findings import Attempt
from runmeter_streams.watch.judge import LEARNING, Verdict
from runmeter_streams.watch.runs import Job
from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse


class Latest(msgspec.Struct):
    project: str
    name: str = msgspec.field(name="job")
    context: str
    last_start: datetime
    success: str  # an Attempt as JSON, or empty

    @property
    def job(self) -> Job:
        return Job(self.project or None, self.name or None, self.context or None)


def latest_of(warehouse: Warehouse, jobs: Iterable[Job]) -> list[Latest]:
    """Of these jobs, and of those that share their names."""
    return records.look_up(warehouse, Latest, "watch_jobs", (job.name or "" for job in jobs))


def latest_successes(warehouse: Warehouse, jobs: Iterable[Job]) -> list[Attempt]:
    return [
        msgspec.json.decode(one.success, type=Attempt) for one in latest_of(warehouse, jobs) if one.success
    ]


def remember(warehouse: Warehouse, verdicts: Sequence[Verdict]) -> None:
    """`verdicts` are in the order of their ends."""
    rows: dict[Job, dict[str, Any]] = {}
    for verdict in verdicts:
        job, began = verdict.attempt.job, verdict.attempt.began
        row = rows.setdefault(job, {"job": job.name, "project": job.project, "context": job.context})
        row["last_start"] = max(began, row.get("last_start", began))
    for job, verdict in {one.attempt.job: one for one in verdicts if one.run.status == "success"}.items():
        attempt = msgspec.json.encode(verdict.attempt).decode()
        rows[job]["last_success"] = verdict.attempt.ended, time.time_ns(), LEARNING in verdict.notes, attempt
    records.write(warehouse, "watched_jobs", list(rows.values()))
