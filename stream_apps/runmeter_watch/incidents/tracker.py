"""One incident per cause: findings open, join and close incidents."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec

from runmeter_schemas.identity import content_id
from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_watch.incidents.findings import FAMILIES, Attempt, Finding, Identity
from runmeter_watch.incidents.incident import LAG, Incident, Resolution
from runmeter_watch.runs import Job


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
        self.repeats: list[tuple[Incident, Identity]] = []  # new findings of announced incidents
        for row in records.read(warehouse, dict[str, Any], "watch_incidents"):
            self.open[row["key"]] = Incident.from_row(row)

    def refresh(self) -> None:
        """Forget what has been dismissed or erased. Call it before a batch of findings."""
        saved = (one.id for one in self.open.values() if one not in self.changed)
        kept = {row.id for row in records.look_up(self.warehouse, _Id, "watch_still_open", saved)}
        self.open = {key: one for key, one in self.open.items() if one.id in kept or one in self.changed}
        self.index.clear()
        self.holders.clear()
        for incident in self.open.values():
            for one in (*incident.backlog, *incident.findings):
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
            if home.announced:
                self.repeats.append((home, new.identity))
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
        for incident, one in self._of_run(new.attempt.run_id):
            restated = msgspec.structs.replace(new, passed_over=one.passed_over)
            if one.identity == new.identity and one != restated:
                self._add(incident, restated)

    def withdraw(self, run_id: str, keys: set[str], quietly: bool) -> None:
        """Later events show that these findings no longer describe the run."""
        for incident, one in self._of_run(run_id):
            if one.attempt.run_id == run_id and one.key in keys:
                self._remove(incident, [one], "merged" if quietly else "withdrawn")
                if incident.key != LAG and one.key == incident.key and not incident.causes:
                    unexplained = incident.all_findings
                    self._remove(incident, unexplained, "merged")
                    for other in unexplained:
                        if not any(self._holder(name, other.identity) for name in other.attempt.names):
                            self.report(other)

    def note_success(self, success: Attempt) -> None:
        for incident in self._indexed(success.job, success.replay_of or ""):
            incident.recall_for(success)
            if mended := [one for one in incident.findings if one.is_mended_by(success)]:
                self._remove(incident, [*mended, *_mended_below(incident, mended, success)], "recovered")
            passed = [
                one for one in incident.findings if not one.passed_over and one.is_passed_over_by(success)
            ]
            for one in passed:
                one.passed_over = True
            if passed:
                self._describe(incident)

    def note_start(self, expected: Job, began: datetime) -> None:
        for incident, one in self._near(("missed", expected)):
            if one.kind == "missed" and one.attempt.job == expected and began >= one.attempt.began:
                self._remove(incident, [one], "withdrawn" if began <= one.attempt.ended else "recovered")

    def renew(self) -> None:
        """Announce again those that have gained a fresh failure, which an old incident would hide.

        Call it once a batch's findings and successes are all in.
        """
        for incident, identity in self.repeats:
            if not incident.resolution and incident.is_renewed_by(identity):
                incident.announced = False
        self.repeats.clear()

    def set_condition(self, kind: str, key: str, summary: str | None, run_id: str | None = None) -> None:
        """For trouble with runmeter itself, which lasts for as long as there is a `summary`."""
        causes = self.open[key].causes if key in self.open else []
        if summary is None:
            if causes:
                self._remove(self.open[key], causes, "recovered")
        elif not causes:
            attempt = Attempt(Job(), self.now, self.now, run_id)
            self._add(self._incident(key, kind), Finding(kind, key, summary, attempt))
        elif (causes[0].summary, causes[0].attempt.run_id) != (summary, run_id):
            causes[0].summary, causes[0].attempt.run_id = summary, run_id
            self._describe(self.open[key])

    def save(self) -> None:
        records.write(self.warehouse, "incident_records", [one.row() for one in self.changed])
        self.changed.clear()

    def _indexed(self, *terms: Hashable) -> set[Incident]:
        return {incident for term in terms for incident in self.index.get(term, ())}

    def _near(self, *terms: Hashable) -> Iterator[tuple[Incident, Finding]]:
        for incident in self._indexed(*terms):
            yield from ((incident, one) for one in incident.findings if not incident.resolution)

    def _of_run(self, run_id: str | None) -> Iterator[tuple[Incident, Finding]]:
        for incident in self._indexed(run_id):
            incident.recall_run(run_id)
        return self._near(run_id)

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
        incident.add(new)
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
            self._remove(incident, [one] if len(incident.causes) > 1 else incident.all_findings, "merged")
            if incident.resolution and incident.announced:
                incident.announced = False  # its end is announced with theirs
                for home in homes:
                    home.announced = True
                    home.merged_ids = [*home.merged_ids, incident.id, *incident.merged_ids]

    def _remove(self, incident: Incident, findings: Sequence[Finding], resolution: Resolution) -> None:
        incident.remove(findings)
        self._describe(incident)
        if not incident.findings and not incident.resolution:
            incident.resolved_at, incident.resolution = self.now, resolution
            del self.open[incident.key]

    def _describe(self, incident: Incident) -> None:
        self.changed.add(incident)
        incident.describe()


def _below(name: str) -> Hashable:
    return "below", name


def _mended_below(incident: Incident, mended: Sequence[Finding], success: Attempt) -> list[Finding]:
    """A run's success mends its tree. But one that declares no work cannot vouch for work declared below."""
    names = {name for one in mended for name in one.attempt.names}
    vouches = success.declared or success.any_parameters or success.replay_of in names
    if all(names.isdisjoint(one.attempt.above) for one in incident.findings):
        return []
    below = (one for one in incident.all_findings if not names.isdisjoint(one.attempt.above))
    return [one for one in below if vouches or not one.declared]
