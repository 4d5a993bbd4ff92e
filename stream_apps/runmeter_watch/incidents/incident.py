"""One incident: the findings that it holds, and what it says."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, Literal

import msgspec

from runmeter_common.formatting import one_line
from runmeter_watch.findings import Finding, FindingId, RunRef
from runmeter_watch.runs import Job

Resolution = Literal["recovered", "withdrawn", "merged"]

LAG = "lag"  # the key of the one incident about ingestion
KEPT_PER_JOB = 20
_STILL_OPEN = " (other work has succeeded since, but this is still open for "


class Backlog:
    """An incident's older findings, one for each piece of work yet to be redone. Searches skip them."""

    def __init__(self) -> None:
        self.of_job: dict[Job, dict[str | None, Finding]] = defaultdict(dict)  # by declared parameters
        self.of_run: dict[str | None, Finding] = {}

    def __iter__(self) -> Iterator[Finding]:
        return (finding for findings in self.of_job.values() for finding in findings.values())

    def add(self, finding: Finding) -> None:
        self.of_job[finding.ref.job][finding.work] = self.of_run[finding.ref.run_id] = finding

    def take(self, finding: Finding | None) -> list[Finding]:
        """Remove the finding and return it, if it is here."""
        if finding is None or self.of_job[finding.ref.job].get(finding.work) is not finding:
            return []
        self.of_run.pop(finding.ref.run_id, None)
        return [self.of_job[finding.ref.job].pop(finding.work)]


class Incident(msgspec.Struct, eq=False):
    """A row of `incident_records`. Findings with its key are its causes, and the rest follow from them."""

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
    findings: list[Finding] = []  # the latest KEPT_PER_JOB of each job, in the order of their ends
    backlog: Backlog = msgspec.field(default_factory=Backlog)

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> "Incident":
        incident = msgspec.convert(row | {"findings": msgspec.json.decode(row["findings"])}, cls)
        for job in {finding.ref.job for finding in incident.findings[:-KEPT_PER_JOB]}:
            incident._trim(job)
        return incident

    def row(self) -> dict[str, Any]:
        findings = self.all_findings
        row = msgspec.structs.asdict(self) | {
            "findings": msgspec.json.encode(findings).decode(),
            "run_ids": {self.run_id, *(finding.ref.run_id for finding in findings)} - {None},
        }
        del row["backlog"]
        return row

    @property
    def causes(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.key == self.key]

    @property
    def all_findings(self) -> list[Finding]:
        return _in_order([*self.backlog, *self.findings])

    def add(self, new: Finding) -> None:
        """Add a finding, or replace the one that has its id."""
        self.restore([self.backlog.of_run.get(new.ref.run_id)])
        self.restore([self.backlog.of_job[new.ref.job].get(new.work)])
        others = [finding for finding in self.findings if finding.id != new.id]
        self.occurrences += new.key == self.key and len(others) == len(self.findings)
        self.findings = _in_order([*others, new])
        self._trim(new.ref.job)
        # A run that arrives late may link those below it to those above.
        for finding in self.findings:
            if new.ref.is_below(finding.ref):
                new.ref.ancestor_ids |= finding.ref.ancestor_ids
        for finding in self.findings:
            if finding.ref.is_below(new.ref):
                finding.ref.ancestor_ids |= new.ref.ancestor_ids

    def remove(self, findings: Sequence[Finding]) -> None:
        """Remove these findings, and fill their places from the backlog."""
        gone = set(map(id, findings))
        self.findings = [finding for finding in self.findings if id(finding) not in gone]
        for finding in findings:
            self.backlog.take(finding)
        for job in {finding.ref.job for finding in findings}:
            room = KEPT_PER_JOB - len(self._of_job(job))
            self.restore(list(islice(reversed(self.backlog.of_job[job].values()), max(0, room))))

    def restore_for(self, success: RunRef) -> None:
        """Bring back from the backlog whatever this success may resolve."""
        if self.backlog.of_run:
            of_job = self.backlog.of_job[success.job]
            redone = of_job.values() if success.any_parameters else [of_job.get(success.declared_hash)]
            self.restore([self.backlog.of_run.get(success.replay_of), *redone])

    def is_renewed_by(self, finding_id: FindingId) -> bool:
        """Whether this finding is of other work, and comes after the job had succeeded again."""
        if not (new := next((finding for finding in self.findings if finding.id == finding_id), None)):
            return False
        others = [finding for finding in self._of_job(new.ref.job) if finding is not new]
        earlier = [finding for finding in others if finding.ref.ended <= new.ref.ended]
        is_other_work = all(finding.work != new.work for finding in others)
        return is_other_work and bool(earlier) and earlier[-1].passed_over

    def describe(self) -> None:
        """Bring the summary, job and run into line with the findings."""
        self.summary = self.summary.partition(_STILL_OPEN)[0]
        if causes := self.causes:
            ref, self.summary = causes[-1].ref, causes[-1].summary
            self.project, self.job, self.context = ref.job
            self.run_id, self.last_at = ref.run_id, ref.ended
            if above := _job_names(finding for finding in self.findings if ref.is_below(finding.ref)):
                self.summary += f" (also affects {above})"
        elif self.key == LAG and self.findings:
            self.occurrences = 1
            self.summary = (
                f"runmeter was down, and has not heard what became of {_job_names(self.findings)}: "
                "run `runmeter flush` on their hosts"
            )
        jobs = [finding.ref.job for finding in self.findings if finding.passed_over]
        if jobs and self.key != LAG:
            self.summary += f"{_STILL_OPEN}{self._work_left(jobs[-1])})"

    def _work_left(self, job: Job) -> str:
        """Name the job's work that has yet to be redone, the latest first."""
        left = {finding.work: finding for finding in reversed(self._of_job(job))}
        named = [finding.parameters or f"run {finding.ref.run_id}" for finding in left.values()][:3]
        more = len(left) + len(self.backlog.of_job[job]) - len(named)
        return "; ".join(named) + (f"; and {more:,} more" if more else "")

    def _of_job(self, job: Job) -> list[Finding]:
        return [finding for finding in self.findings if finding.ref.job == job]

    def restore(self, findings: Sequence[Finding | None]) -> None:
        """Bring these back from the backlog, if they are in it."""
        if restored := [taken for finding in findings for taken in self.backlog.take(finding)]:
            self.findings = _in_order([*self.findings, *restored])

    def _trim(self, job: Job) -> None:
        """Forget the job's earlier findings, but not the last of each piece of work."""
        of_job = self._of_job(job)
        if earlier := of_job[:-KEPT_PER_JOB]:
            gone, kept = set(map(id, earlier)), {finding.work for finding in of_job[-KEPT_PER_JOB:]}
            self.findings = [finding for finding in self.findings if id(finding) not in gone]
            for finding in earlier:
                if finding.work not in kept:
                    self.backlog.add(finding)


def _in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: finding.ref.ended)


def _job_names(findings: Iterable[Finding]) -> str:
    names = {finding.ref.job.name or "an unnamed job" for finding in findings}
    return one_line(", ".join(sorted(names)), 200)
