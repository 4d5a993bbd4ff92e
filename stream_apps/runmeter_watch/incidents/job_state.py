"""Each job's latest start and latest success, so that the order in which runs arrive does not matter."""

import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec

from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_watch.incidents.findings import Attempt
from runmeter_watch.rules.evaluator import LEARNING, Evaluation
from runmeter_watch.runs import Job, job_id


class Latest(msgspec.Struct):
    project: str
    name: str = msgspec.field(name="job")
    context: str
    last_start: datetime
    success: str  # an Attempt as JSON, or empty

    @property
    def job(self) -> Job:
        return Job(self.project or None, self.name or None, self.context or None)


class _Stored(msgspec.Struct):
    attempt: str


def latest_of(warehouse: Warehouse, jobs: Iterable[Job]) -> list[Latest]:
    """Of these jobs, and of those that share their names."""
    return records.look_up(warehouse, Latest, "watch_jobs", (job.name or "" for job in jobs))


def latest_successes(warehouse: Warehouse, failures: Sequence[Attempt]) -> list[Attempt]:
    """Of these runs' jobs, and of their very work."""
    of_jobs = [one.success for one in latest_of(warehouse, (one.job for one in failures)) if one.success]
    of_work = records.look_up(warehouse, _Stored, "watch_successes", map(_work, failures))
    texts = dict.fromkeys((*(one.attempt for one in of_work), *of_jobs))
    return [msgspec.json.decode(text, type=Attempt) for text in texts]


def remember(warehouse: Warehouse, verdicts: Sequence[Evaluation]) -> None:
    """`verdicts` are in the order of their ends."""
    rows: dict[Job, dict[str, Any]] = {}
    for verdict in verdicts:
        job, began = verdict.attempt.job, verdict.attempt.began
        row = rows.setdefault(job, {"job": job.name, "project": job.project, "context": job.context})
        row["last_start"] = max(began, row.get("last_start", began))
    successes = {_work(one.attempt): one for one in verdicts if one.run.status == "success"}
    of_work = []
    for work, verdict in sorted(successes.items(), key=lambda item: item[1].attempt.ended):
        attempt, text = verdict.attempt, msgspec.json.encode(verdict.attempt).decode()
        rows[attempt.job]["last_success"] = attempt.ended, time.time_ns(), LEARNING in verdict.notes, text
        of_work.append({"work": work, "run_id": attempt.run_id, "ended": attempt.ended, "attempt": text})
    records.write(warehouse, "watched_jobs", list(rows.values()))
    records.write(warehouse, "latest_successes", of_work)


def _work(attempt: Attempt) -> str:
    return job_id(attempt.job) + (attempt.declared or "")
