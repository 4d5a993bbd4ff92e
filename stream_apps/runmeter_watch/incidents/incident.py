"""One incident: the findings that it holds, and what it says."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, Literal

import msgspec

from runmeter_watch.incidents.findings import Attempt, Finding, Identity, one_line
from runmeter_watch.runs import Job

Resolution = Literal["recovered", "withdrawn", "merged"]

LAG = "lag"  # the key of the one incident about ingestion
KEPT_PER_JOB = 20
_STILL_OPEN = " (other work has succeeded since, but this is still open for "


class Backlog:
    """Earlier findings, one for each piece of work that has yet to be redone. No search has to pass them."""

    def __init__(self) -> None:
        self.of_job: dict[Job, dict[str | None, Finding]] = defaultdict(dict)  # by declared parameters
        self.of_run: dict[str | None, Finding] = {}

    def __iter__(self) -> Iterator[Finding]:
        return (one for findings in self.of_job.values() for one in findings.values())

    def add(self, one: Finding) -> None:
        self.of_job[one.attempt.job][one.declared] = self.of_run[one.attempt.run_id] = one

    def take(self, one: Finding | None) -> list[Finding]:
        """The finding, if it was here."""
        if one is None or self.of_job[one.attempt.job].get(one.declared) is not one:
            return []
        self.of_run.pop(one.attempt.run_id, None)
        return [self.of_job[one.attempt.job].pop(one.declared)]


class Incident(msgspec.Struct, eq=False):
    id: str
    key: str
    kind: str
    opened_at: datetime
    last_at: datetime
    project: str | None = None
    job: str | None = None
    context: str | None = None
    run_id: str | None = None
    summary: str = ""
    occurrences: int = 0
    announced: bool = False
    merged_ids: list[str] = []  # of the announced incidents that it took over
    resolved_at: datetime | None = None
    resolution: Resolution | None = None
    findings: list[Finding] = []  # the latest causes, which share its key, and what they explain
    backlog: Backlog = msgspec.field(default_factory=Backlog)

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> "Incident":
        incident = msgspec.convert(row | {"findings": msgspec.json.decode(row["findings"])}, cls)
        for job in {one.attempt.job for one in incident.findings[:-KEPT_PER_JOB]}:
            incident._trim(job)
        return incident

    def row(self) -> dict[str, Any]:
        findings = self.all_findings
        row = msgspec.structs.asdict(self) | {
            "findings": msgspec.json.encode(findings).decode(),
            "run_ids": {self.run_id, *(one.attempt.run_id for one in findings)} - {None},
        }
        del row["backlog"]
        return row

    @property
    def causes(self) -> list[Finding]:
        return [one for one in self.findings if one.key == self.key]

    @property
    def all_findings(self) -> list[Finding]:
        return _in_order([*self.backlog, *self.findings])

    def add(self, new: Finding) -> None:
        """Or put it in the place of the same finding as it was."""
        self.recall_run(new.attempt.run_id)
        self.recall_work(new.attempt.job, new.declared)
        others = [one for one in self.findings if one.identity != new.identity]
        self.occurrences += new.key == self.key and len(others) == len(self.findings)
        self.findings = _in_order([*others, new])
        self._trim(new.attempt.job)
        # A run that arrives late may link those below it to those above.
        for one in self.findings:
            if new.attempt.is_below(one.attempt):
                new.attempt.above |= one.attempt.above
        for one in self.findings:
            if one.attempt.is_below(new.attempt):
                one.attempt.above |= new.attempt.above

    def remove(self, findings: Sequence[Finding]) -> None:
        """The backlog fills the places that they leave."""
        gone = set(map(id, findings))
        self.findings = [one for one in self.findings if id(one) not in gone]
        for one in findings:
            self.backlog.take(one)
        for job in {one.attempt.job for one in findings}:
            room = KEPT_PER_JOB - sum(one.attempt.job == job for one in self.findings)
            self._recall(list(islice(reversed(self.backlog.of_job[job].values()), max(0, room))))

    def recall_run(self, run_id: str | None) -> None:
        """Bring the run's finding back from the backlog."""
        self._recall([self.backlog.of_run.get(run_id)])

    def recall_work(self, job: Job, declared: str | None) -> None:
        self._recall([self.backlog.of_job[job].get(declared)])

    def recall_for(self, success: Attempt) -> None:
        """Bring back whatever it may mend."""
        if self.backlog.of_run:
            self.recall_run(success.replay_of)
            self.recall_work(success.job, success.declared)
            self._recall(list(self.backlog.of_job[success.job].values()) if success.any_parameters else ())

    def is_renewed_by(self, identity: Identity) -> bool:
        """Whether this finding is of other work, and comes after the job had succeeded again."""
        if not (new := next((one for one in self.findings if one.identity == identity), None)):
            return False
        others = [one for one in self.findings if one.attempt.job == new.attempt.job and one is not new]
        earlier = [one for one in others if one.attempt.ended <= new.attempt.ended]
        is_other_work = all(one.declared != new.declared for one in others)
        return is_other_work and bool(earlier) and earlier[-1].passed_over

    def describe(self) -> None:
        self.summary = self.summary.partition(_STILL_OPEN)[0]
        if causes := self.causes:
            attempt, self.summary = causes[-1].attempt, causes[-1].summary
            self.project, self.job, self.context = attempt.job
            self.run_id, self.last_at = attempt.run_id, attempt.ended
            if above := _job_names(one for one in self.findings if attempt.is_below(one.attempt)):
                self.summary += f" (also affects {above})"
        elif self.key == LAG and self.findings:
            self.occurrences = 1
            self.summary = (
                f"runmeter was down, and has not heard what became of {_job_names(self.findings)}: "
                "run `runmeter flush` on their hosts"
            )
        if self.key != LAG and (jobs := [one.attempt.job for one in self.findings if one.passed_over]):
            self.summary += f"{_STILL_OPEN}{self._work_left(jobs[-1])})"

    def _work_left(self, job: Job) -> str:
        """The latest first."""
        left = {one.declared: one for one in reversed(self.findings) if one.attempt.job == job}
        named = [one.parameters or f"run {one.attempt.run_id}" for one in left.values()][:3]
        more = len(left) + len(self.backlog.of_job[job]) - len(named)
        return "; ".join(named) + (f"; and {more:,} more" if more else "")

    def _recall(self, findings: Iterable[Finding | None]) -> None:
        if recalled := [taken for one in findings for taken in self.backlog.take(one)]:
            self.findings = _in_order([*self.findings, *recalled])

    def _trim(self, job: Job) -> None:
        """Forget the job's earlier findings, but not the last of each piece of work."""
        of_job = [one for one in self.findings if one.attempt.job == job]
        if earlier := of_job[:-KEPT_PER_JOB]:
            gone, kept = set(map(id, earlier)), {one.declared for one in of_job[-KEPT_PER_JOB:]}
            self.findings = [one for one in self.findings if id(one) not in gone]
            for one in earlier:
                if one.declared not in kept:
                    self.backlog.add(one)


def _in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda one: one.attempt.ended)


def _job_names(findings: Iterable[Finding]) -> str:
    return one_line(", ".join(sorted({one.attempt.job.name or "an unnamed job" for one in findings})), 200)
