"""One incident per cause: findings open, join and close incidents."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from datetime import datetime

import msgspec

from runmeter_schemas.identity import content_id
from runmeter_warehouse import records
from runmeter_warehouse.connection import Row, Warehouse
from runmeter_watch.findings import FAMILIES, Finding, FindingId, RunRef
from runmeter_watch.incidents.incident import LAG, Incident, Resolution
from runmeter_watch.runs import Job


class IncidentTracker:
    """The open incidents. Set `now` before changing them, and `save` afterwards."""

    def __init__(self, warehouse: Warehouse, now: datetime) -> None:
        self.warehouse = warehouse
        self.now = now
        self.changed: set[Incident] = set()
        self.open: dict[str, Incident] = {}  # by key
        self.index: dict[Hashable, set[Incident]] = defaultdict(set)  # by job, run and ancestor
        # By a run's id or alias, and by finding. Some may no longer hold it.
        self.holders: dict[str, dict[FindingId, list[Incident]]] = defaultdict(lambda: defaultdict(list))
        self.repeats: list[tuple[Incident, FindingId]] = []  # new findings of announced incidents
        for row in records.read(warehouse, Row, "watch_incidents"):
            self.open[row["key"]] = Incident.from_row(row)

    def refresh(self) -> None:
        """Forget what has been dismissed or erased. Call it before a batch of findings."""
        saved = (incident.id for incident in self.open.values() if incident not in self.changed)
        kept = {row["id"] for row in records.look_up(self.warehouse, Row, "watch_still_open", saved)}
        for incident in list(self.open.values()):
            if incident.id not in kept and incident not in self.changed:
                del self.open[incident.key]
        self.index.clear()
        self.holders.clear()
        for incident in self.open.values():
            for finding in (*incident.backlog, *incident.findings):
                self._index(incident, finding)

    def report(self, new: Finding) -> None:
        """Put a new finding into the incidents of its causes or, if it has none, into its own.

        A finding follows from each finding of its family on a run below it. In whatever order findings
        are reported, afterwards:

        - At most one incident is open for each key, and a cause is in the incident that has its key.
        - A finding that follows from others is no cause. It is in the incident of each of its causes.
        - An incident that loses its last cause to others ends as `merged`. If it had been announced,
          they count as announced too and take over its id, so nobody is paged twice.

        For example, `nightly` runs `extract` and `load`, and all three fail:

        1. `nightly` is reported. Nothing is below it, so it opens incident A.
        2. `load` is reported, and opens B. `nightly` follows from it and moves to B, and A is merged.
        3. `extract` is reported, and opens C. `nightly` follows from it too, and is now in B and C.

        Had `nightly` come last, it would have joined B and C at once.
        """
        ref, family = new.ref, FAMILIES.get(new.kind)
        near = self._indexed(*ref.ids, *map(_below, ref.ids)) | self._holding(ref.ancestor_ids)
        related = [
            (incident, finding)
            for incident in near
            for finding in incident.findings
            if family and FAMILIES.get(finding.kind) == family and incident.key != LAG
        ]
        targets = {incident for incident, finding in related if finding.ref.is_below(ref)}
        targets = targets or {self._incident(new.key, new.kind)}
        for target in targets:
            self._add(target, new)
            if target.announced:
                self.repeats.append((target, new.id))
        copied = set()  # a finding that is no cause may be in several incidents, and is needed from only one
        for incident, finding in related:
            # A target's own causes stay where they are. Its other findings are copied to the other targets.
            settled = incident in targets if finding.key == incident.key else finding.id in copied
            if settled or incident.resolution:
                continue
            restated = finding.ref.run_id == ref.run_id and finding.kind == new.kind
            if restated or ref.is_below(finding.ref):
                copied.add(finding.id)
                self._take_over(targets, incident, finding, keep=not restated)

    def report_unconfirmed(self, new: Finding) -> None:
        """Put silence that an outage of runmeter may explain into the incident about that outage."""
        self._add(self._incident(LAG, LAG), new)

    def restate(self, new: Finding) -> None:
        """Bring a finding that was reported before up to date, if its incident is still open."""
        for incident, finding in self._of_run(new.ref.run_id):
            restated = msgspec.structs.replace(new, passed_over=finding.passed_over)
            if finding.id == new.id and finding != restated:
                self._add(incident, restated)

    def withdraw(self, run_id: str, keys: set[str], quietly: bool) -> None:
        """Remove findings that later events have corrected, and report afresh what followed from them."""
        for incident, finding in self._of_run(run_id):
            if finding.ref.run_id == run_id and finding.key in keys:
                self._remove(incident, [finding], "merged" if quietly else "withdrawn")
                if incident.key != LAG and finding.key == incident.key and not incident.causes:
                    unexplained = incident.all_findings
                    self._remove(incident, unexplained, "merged")
                    for other in unexplained:
                        if not any(self._holder(name, other.id) for name in other.ref.ids):
                            self.report(other)

    def note_success(self, success: RunRef) -> None:
        for incident in self._indexed(success.job, success.replay_of or ""):
            incident.restore_for(success)
            if resolved := [finding for finding in incident.findings if finding.is_resolved_by(success)]:
                self._remove(incident, resolved + _resolved_below(incident, resolved, success), "recovered")
            passed = [finding for finding in incident.findings if finding.is_passed_over_by(success)]
            for finding in passed:
                finding.passed_over = True
            if passed:
                self._describe(incident)

    def note_start(self, expected: Job, began: datetime) -> None:
        for incident, finding in self._near(("missed", expected)):
            if finding.kind == "missed" and finding.ref.job == expected and began >= finding.ref.began:
                self._remove(incident, [finding], "withdrawn" if began <= finding.ref.ended else "recovered")

    def renew(self) -> None:
        """Announce again those that have gained a fresh failure, which an old incident would hide.

        Call it once a batch's findings and successes are all in.
        """
        for incident, finding_id in self.repeats:
            if not incident.resolution and incident.is_renewed_by(finding_id):
                incident.announced = False
        self.repeats.clear()

    def set_condition(self, kind: str, key: str, summary: str | None, run_id: str | None = None) -> None:
        """Open or update an incident about runmeter itself or, with no `summary`, resolve it."""
        causes = self.open[key].causes if key in self.open else []
        if summary is None:
            if causes:
                self._remove(self.open[key], causes, "recovered")
        elif not causes:
            ref = RunRef(Job(), self.now, self.now, run_id)
            self._add(self._incident(key, kind), Finding(kind, key, summary, ref))
        elif (causes[0].summary, causes[0].ref.run_id) != (summary, run_id):
            causes[0].summary, causes[0].ref.run_id = summary, run_id
            self._describe(self.open[key])

    def save(self) -> None:
        records.write(self.warehouse, "incident_records", [incident.row() for incident in self.changed])
        self.changed.clear()

    def _indexed(self, *terms: Hashable) -> set[Incident]:
        return {incident for term in terms for incident in self.index.get(term, ())}

    def _near(self, *terms: Hashable) -> Iterator[tuple[Incident, Finding]]:
        for incident in self._indexed(*terms):
            yield from ((incident, finding) for finding in incident.findings if not incident.resolution)

    def _of_run(self, run_id: str | None) -> Iterator[tuple[Incident, Finding]]:
        for incident in self._indexed(run_id):
            incident.restore([incident.backlog.of_run.get(run_id)])
        return self._near(run_id)

    def _holding(self, ids: Iterable[str]) -> set[Incident]:
        """For each finding of these runs, the incident with its key and any one incident that holds it.

        One is enough to copy it from, and a parent of thousands of failed runs is in thousands.
        """
        return {
            incident
            for run_id in ids
            for finding_id in self.holders.get(run_id, ())
            for incident in (self.open.get(finding_id[0]), self._holder(run_id, finding_id))
            if incident
        }

    def _holder(self, run_id: str, finding_id: FindingId) -> Incident | None:
        holders = self.holders[run_id][finding_id]
        while holders and all(finding.id != finding_id for finding in holders[-1].findings):
            holders.pop()
        return holders[-1] if holders else None

    def _index(self, incident: Incident, finding: Finding) -> None:
        ref = finding.ref
        for term in (ref.job, (finding.kind, ref.job), *ref.ids, *map(_below, ref.ancestor_ids)):
            self.index[term].add(incident)
        for run_id in ref.ids if incident.key != LAG else ():
            self.holders[run_id][finding.id].append(incident)

    def _incident(self, key: str, kind: str) -> Incident:
        if key not in self.open:
            unique = content_id(key, self.now.isoformat(), str(len(self.changed)))[:10]
            self.open[key] = Incident(unique, key, kind, self.now, self.now)
        return self.open[key]

    def _add(self, incident: Incident, new: Finding) -> None:
        incident.add(new)
        self._index(incident, new)
        self._describe(incident)

    def _take_over(self, targets: set[Incident], incident: Incident, finding: Finding, keep: bool) -> None:
        """Copy a finding, and those above it, to the incidents of its cause. It stops being a cause itself.

        Without `keep`, the finding itself is dropped, because a newer one of its run replaces it.
        """
        above = [other for other in incident.findings if finding.ref.is_below(other.ref)]
        moved = [finding, *above] if keep else above
        for target in targets:
            for other in moved:
                self._add(target, other)
        if finding.key == incident.key:
            self._remove(incident, [finding] if len(incident.causes) > 1 else incident.all_findings, "merged")
            if incident.resolution and incident.announced:
                incident.announced = False  # its end is announced with theirs
                for target in targets:
                    target.announced = True
                    target.merged_ids = [*target.merged_ids, incident.id, *incident.merged_ids]

    def _remove(self, incident: Incident, findings: Sequence[Finding], resolution: Resolution) -> None:
        incident.remove(findings)
        self._describe(incident)
        if not incident.findings and not incident.resolution:
            incident.resolved_at, incident.resolution = self.now, resolution
            del self.open[incident.key]

    def _describe(self, incident: Incident) -> None:
        self.changed.add(incident)
        incident.describe()


def _below(run_id: str) -> Hashable:
    return "below", run_id


def _resolved_below(incident: Incident, resolved: Sequence[Finding], success: RunRef) -> list[Finding]:
    """A success resolves its whole tree, except work declared below a run that itself declares none."""
    ids = {run_id for finding in resolved for run_id in finding.ref.ids}
    covers_all_work = success.declared_hash or success.any_parameters or success.replay_of in ids
    if all(ids.isdisjoint(finding.ref.ancestor_ids) for finding in incident.findings):
        return []
    below = (finding for finding in incident.all_findings if not ids.isdisjoint(finding.ref.ancestor_ids))
    return [finding for finding in below if covers_all_work or not finding.work]
