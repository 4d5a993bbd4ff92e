"""Each job's latest start and latest success, so that the order in which runs arrive does not matter."""

import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec

from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_watch.findings import RunRef
from runmeter_watch.rules.evaluator import LEARNING, Evaluation
from runmeter_watch.runs import Job, job_id


class JobState(msgspec.Struct):
    project: str
    name: str = msgspec.field(name="job")
    context: str
    last_start: datetime
    success: str  # a RunRef as JSON, or empty

    @property
    def job(self) -> Job:
        return Job(self.project or None, self.name or None, self.context or None)


def fetch(warehouse: Warehouse, jobs: Iterable[Job]) -> list[JobState]:
    """The states of these jobs, and of those that share their names."""
    return records.look_up(warehouse, JobState, "watch_jobs", (job.name or "" for job in jobs))


def latest_successes(warehouse: Warehouse, failures: Sequence[RunRef]) -> list[RunRef]:
    """The latest success of each run's job, and the latest with the run's declared parameters."""
    of_jobs = [state.success for state in fetch(warehouse, (ref.job for ref in failures)) if state.success]
    of_work = records.look_up(warehouse, dict[str, str], "watch_successes", map(_work, failures))
    texts = dict.fromkeys((*(row["attempt"] for row in of_work), *of_jobs))
    return [msgspec.json.decode(text, type=RunRef) for text in texts]


def save(warehouse: Warehouse, evaluations: Sequence[Evaluation]) -> None:
    """Store the latest starts and successes among `evaluations`, which are in the order of their ends."""
    rows: dict[Job, dict[str, Any]] = {}
    for evaluation in evaluations:
        job, began = evaluation.ref.job, evaluation.ref.began
        row = rows.setdefault(job, {"job": job.name, "project": job.project, "context": job.context})
        row["last_start"] = max(began, row.get("last_start", began))
    successes = {_work(result.ref): result for result in evaluations if result.run.status == "success"}
    of_work = []
    for work, success in sorted(successes.items(), key=lambda item: item[1].ref.ended):
        ref, text = success.ref, msgspec.json.encode(success.ref).decode()
        rows[ref.job]["last_success"] = ref.ended, time.time_ns(), LEARNING in success.notes, text
        of_work.append({"work": work, "run_id": ref.run_id, "ended": ref.ended, "attempt": text})
    records.write(warehouse, "watched_jobs", list(rows.values()))
    records.write(warehouse, "latest_successes", of_work)


def _work(ref: RunRef) -> str:
    return job_id(ref.job) + (ref.declared_hash or "")
