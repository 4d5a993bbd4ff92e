"""One incident per cause: findings open, join and close incidents."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from datetime import datetime
from typing import Any, Literal

import msgspec

from runmeter_schemas.identity import content_id
from runmeter_streams.watch.findings import FAMILIES, Attempt, Finding, Identity, one_line
from runmeter_streams.watch.runs import Job
from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse

Resolution = Literal["recovered", "withdrawn", "merged"]

LAG = "lag"  # the key of the one incident about ingestion
KEPT_PER_JOB = 20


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
    resolved_at: datetime | None = None
    resolution: Resolution | None = None
    findings: list[Finding] = []  # the causes, which share its key, and what they explain

    @property
    def causes(self) -> list[Finding]:
        return [one for one in self.findings if one.key == self.key]

    def row(self) -> dict[str, Any]:
        run_ids = {self.run_id, *(one.attempt.run_id for one in self.findings)} - {None}
        findings = msgspec.json.encode(self.findings).decode()
        return msgspec.structs.asdict(self) | {"findings": findings, "run_ids": run_ids}


class _Id(msgspec.Struct):
    id: str


class Incidents:
    """The open incidents. Set `now` before changing them, and `save` afterwards."""

    def __init__(self, warehouse: Warehouse, now: datetime) -> None:
        self.warehouse = warehouse
        self.now = now
        self.changed: set[Incident] = set()
        self.open: dict[str, Incident] = {}  # by key
        self.index: dict[Hashable, set[Incident]] = defaultdict(set)  # by job, run and ancestor
        # By a run's name and finding. Some may no longer hold it.
        self.holders: dict[str, dict[Identity, list[Incident]]] = defaultdict(lambda: defaultdict(list))
        for row in records.read(warehouse, dict[str, Any], "watch_incidents"):
            incident = msgspec.convert(row | {"findings": msgspec.json.decode(row["findings"])}, Incident)
            self.open[incident.key] = incident

    def refresh(self) -> None:
        """Forget what has been dismissed or erased. Call it before a batch of findings."""
        saved = (one.id for one in self.open.values() if one not in self.changed)
        kept = {row.id for row in records.look_up(self.warehouse, _Id, "watch_still_open", saved)}
        self.open = {key: one for key, one in self.open.items() if one.id in kept or one in self.changed}
        self.index.clear()
        self.holders.clear()
        for incident in self.open.values():
            for one in incident.findings:
                self._index(incident, one)

    def report(self, new: Finding) -> None:
        attempt, family = new.attempt, FAMILIES.get(new.kind)
        near = self._indexed(*attempt.names, *map(_below, attempt.names)) | self._holding(attempt.above)
        kin = [
            (incident, one)
            for incident in near
            for one in incident.findings
            if family and FAMILIES.get(one.kind) == family and incident.key != LAG
        ]
        homes = {incident for incident, one in kin if one.attempt.is_below(attempt)}
        homes = homes or {self._incident(new.key, new.kind)}
        for home in homes:
            self._add(home, new)
        taken = set()  # an ancestor may be in several incidents
        for incident, one in kin:
            # What one home explains, the others may lack.
            passed = incident in homes if one.key == incident.key else one.identity in taken
            if passed or incident.resolution:
                continue
            restated = one.attempt.run_id == attempt.run_id and one.kind == new.kind
            if restated or attempt.is_below(one.attempt):
                taken.add(one.identity)
                self._take_over(homes, incident, one, keep=not restated)

    def report_unconfirmed(self, new: Finding) -> None:
        """Silence that an outage of runmeter may explain belongs to the incident about that outage."""
        self._add(self._incident(LAG, LAG), new)

    def restate(self, new: Finding) -> None:
        """Bring a finding that was reported before up to date, if its incident is still open."""
        for incident, one in self._near(*new.attempt.names):
            if one.identity == new.identity and one != new:
                self._add(incident, new)

    def withdraw(self, run_id: str, keys: set[str], quietly: bool) -> None:
        """Later events show that these findings no longer describe the run."""
        for incident, one in self._near(run_id):
            if one.attempt.run_id == run_id and one.key in keys:
                self._remove(incident, [one], "merged" if quietly else "withdrawn")
                if incident.key != LAG and one.key == incident.key and not incident.causes:
                    unexplained = incident.findings
                    self._remove(incident, unexplained, "merged")
                    for other in unexplained:
                        if not any(self._holder(name, other.identity) for name in other.attempt.names):
                            self.report(other)

    def note_success(self, success: Attempt) -> None:
        for incident, one in self._near(success.job, success.replay_of or ""):
            same_job = success.job == one.attempt.job or success.replay_of in one.attempt.names
            if same_job and one.kind in success.clears and success.redoes(one.attempt):
                below = [other for other in incident.findings if other.attempt.is_below(one.attempt)]
                self._remove(incident, [one, *below], "recovered")

    def note_start(self, expected: Job, began: datetime) -> None:
        for incident, one in self._near(("missed", expected)):
            if one.kind == "missed" and one.attempt.job == expected and began >= one.attempt.began:
                self._remove(incident, [one], "withdrawn" if began <= one.attempt.ended else "recovered")

    def set_condition(self, kind: str, key: str, summary: str | None) -> None:
        """For trouble with runmeter itself, which lasts for as long as there is a `summary`."""
        causes = self.open[key].causes if key in self.open else []
        if summary is None:
            if causes:
                self._remove(self.open[key], causes, "recovered")
        elif not causes:
            self._add(
                self._incident(key, kind), Finding(kind, key, summary, Attempt(Job(), self.now, self.now))
            )
        elif causes[0].summary != summary:
            causes[0].summary = summary
            self._describe(self.open[key])

    def save(self) -> None:
        records.write(self.warehouse, "incident_records", [one.row() for one in self.changed])
        self.changed.clear()

    def _indexed(self, *terms: Hashable) -> set[Incident]:
        return {incident for term in terms for incident in self.index.get(term, ())}

    def _near(self, *terms: Hashable) -> Iterator[tuple[Incident, Finding]]:
        for incident in self._indexed(*terms):
            yield from ((incident, one) for one in incident.findings if not incident.resolution)

    def _holding(self, names: Iterable[str]) -> set[Incident]:
        """Those that these runs caused and, of the thousands that may explain one of them, any one."""
        return {
            incident
            for name in names
            for identity in self.holders.get(name, ())
            for incident in (self.open.get(identity[0]), self._holder(name, identity))
            if incident
        }

    def _holder(self, name: str, identity: Identity) -> Incident | None:
        holders = self.holders[name][identity]
        while holders and all(one.identity != identity for one in holders[-1].findings):
            holders.pop()
        return holders[-1] if holders else None

    def _index(self, incident: Incident, one: Finding) -> None:
        attempt = one.attempt
        for term in (attempt.job, (one.kind, attempt.job), *attempt.names, *map(_below, attempt.above)):
            self.index[term].add(incident)
        for name in attempt.names if incident.key != LAG else ():
            self.holders[name][one.identity].append(incident)

    def _incident(self, key: str, kind: str) -> Incident:
        if key not in self.open:
            unique = content_id(key, self.now.isoformat(), str(len(self.changed)))[:10]
            self.open[key] = Incident(unique, key, kind, self.now, self.now)
        return self.open[key]

    def _add(self, incident: Incident, new: Finding) -> None:
        others = [one for one in incident.findings if one.identity != new.identity]
        incident.occurrences += new.key == incident.key and len(others) == len(incident.findings)
        findings = sorted([*others, new], key=lambda one: one.attempt.ended)
        of_job = [one for one in findings if one.attempt.job == new.attempt.job]
        if len(of_job) > KEPT_PER_JOB:
            findings.remove(of_job[0])
        incident.findings = findings
        # A run that arrives late may link those below it to those above.
        for one in findings:
            if new.attempt.is_below(one.attempt):
                new.attempt.above |= one.attempt.above
        for one in findings:
            if one.attempt.is_below(new.attempt):
                one.attempt.above |= new.attempt.above
        self._index(incident, new)
        self._describe(incident)

    def _take_over(self, homes: set[Incident], incident: Incident, one: Finding, keep: bool) -> None:
        """`one` turns out to follow from the cause of `homes`, and so does whatever followed from it."""
        above = [other for other in incident.findings if one.attempt.is_below(other.attempt)]
        moved = [one, *above] if keep else above
        for home in homes:
            for other in moved:
                self._add(home, other)
        if one.key == incident.key:
            self._remove(incident, [one] if len(incident.causes) > 1 else incident.findings, "merged")
            for home in homes if incident.resolution else ():
                home.announced |= incident.announced

    def _remove(self, incident: Incident, findings: Iterable[Finding], resolution: Resolution) -> None:
        gone = set(map(id, findings))
        incident.findings = [one for one in incident.findings if id(one) not in gone]
        self._describe(incident)
        if not incident.findings and not incident.resolution:
            incident.resolved_at, incident.resolution = self.now, resolution
            del self.open[incident.key]

    def _describe(self, incident: Incident) -> None:
        self.changed.add(incident)
        if causes := incident.causes:
            attempt = causes[-1].attempt
            incident.project, incident.job, incident.context = attempt.job
            incident.run_id, incident.last_at, incident.summary = (
                attempt.run_id,
                attempt.ended,
                causes[-1].summary,
            )
            if above := _job_names(one for one in incident.findings if attempt.is_below(one.attempt)):
                incident.summary += f" (also affects {above})"
        elif incident.key == LAG and incident.findings:
            incident.occurrences = 1
            incident.summary = (
                f"runmeter was down, and has not heard what became of {_job_names(incident.findings)}: "
                "run `runmeter flush` on their hosts"
            )


def _below(name: str) -> Hashable:
    return "below", name


def _job_names(findings: Iterable[Finding]) -> str:
    return one_line(", ".join(sorted({one.attempt.job.name or "an unnamed job" for one in findings})), 200)
