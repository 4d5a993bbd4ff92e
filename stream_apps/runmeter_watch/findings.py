"""A finding is one thing wrong with one run. Incidents gather the findings that share a cause.

Findings are stored as JSON, under the names that `msgspec.field` gives.
"""

import re
from datetime import datetime

import msgspec
from msgspec import field

from runmeter_common.formatting import one_line
from runmeter_schemas.identity import content_id
from runmeter_watch.runs import Job, job_id

FAILURE_KINDS = ("failed", "lost", "stopped")
QUALITY_KINDS = ("overtime", "band", "balance", "anomaly")  # what can be wrong with a run that succeeds
SYSTEM_KINDS = ("lag", "delivery", "unjudged")  # what can be wrong with runmeter itself
KINDS = (*FAILURE_KINDS, "missed", *QUALITY_KINDS, *SYSTEM_KINDS)
# Within a family, a run's finding is explained by that of a run below it.
FAMILIES = {**dict.fromkeys(FAILURE_KINDS, "failure"), "overtime": "overtime", "anomaly": "anomaly"}
MAX_SUMMARY = 400

FindingId = tuple[str, str | datetime]  # its key, and its run or its time

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_DAYS = "(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?"
_MONTHS = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*(?=[ ,-]+\\d)"
_VARYING = re.compile(rf"(?<=/tmp)\S+|\b(?:{_UUID}|{_DAYS}|{_MONTHS}|\w*\d(?:[\w.,]*\w)?)\b")


class RunRef(msgspec.Struct, omit_defaults=True):
    """A run's place in time and in its tree. For a run that never came, the time in which it should have."""

    job: Job
    began: datetime
    ended: datetime
    run_id: str | None = None
    ids: frozenset[str] = field(default=frozenset(), name="names")  # its own id and its aliases
    ancestor_ids: frozenset[str] = field(default=frozenset(), name="above")
    parent: str | None = None
    parameters_hash: str | None = field(default=None, name="parameters")  # of them all
    declared_hash: str | None = field(default=None, name="declared")  # of those that say which work it did
    any_parameters: bool = False  # its job does the same work, whatever they are
    nominal_time: str | None = field(default=None, name="slot")  # the time that a scheduler ran it for
    replay_of: str | None = None
    passed_checks: tuple[str, ...] = field(default=(), name="clears")  # kinds of finding that it is free of

    def is_below(self, other: "RunRef") -> bool:
        return self.run_id != other.run_id and not self.ancestor_ids.isdisjoint(other.ids)

    def replays(self, earlier: "RunRef") -> bool:
        return self.replay_of is not None and self.replay_of == earlier.run_id

    def follows(self, earlier: "RunRef") -> bool:
        """Whether it came afterwards, and is no parallel shard, nor the next item of the parent's loop."""
        afterwards = self.began >= earlier.ended
        alike = self.parameters_hash == earlier.parameters_hash or (
            self.declared_hash is not None and self.declared_hash == earlier.declared_hash
        )
        if self.parent and self.parent == earlier.parent:
            return afterwards and alike
        return afterwards or (alike and self.began > earlier.began and self.ended >= earlier.ended)

    def supersedes(self, earlier: "RunRef") -> bool:
        """Whether it does the same work. Another customer's run does not, and nor does a backfill."""
        if self.any_parameters or self.parameters_hash == earlier.parameters_hash:
            return True
        is_backfill = self.nominal_time and self.nominal_time < (earlier.nominal_time or "")
        return self.declared_hash == earlier.declared_hash and not is_backfill


class Finding(msgspec.Struct, omit_defaults=True):
    kind: str
    key: str  # the same for the same job going wrong in the same way
    summary: str
    ref: RunRef = field(name="attempt")
    parameters: str = ""  # which work it is about, for people
    passed_over: bool = False  # the job has succeeded since, with other work

    @property
    def id(self) -> FindingId:
        return self.key, self.ref.run_id or self.ref.began

    @property
    def needs_redoing(self) -> bool:
        """False for work that was only slow."""
        return self.kind != "overtime"

    @property
    def work(self) -> str | None:
        """Tells apart the pieces of its job's work that each need a success of their own."""
        return self.ref.declared_hash if self.needs_redoing else None

    def is_resolved_by(self, success: RunRef) -> bool:
        if self.kind not in success.passed_checks or success.run_id == self.ref.run_id:
            return False
        if success.replays(self.ref):
            return True
        redone = success.supersedes(self.ref) or not self.needs_redoing
        return redone and success.job == self.ref.job and success.follows(self.ref)

    def is_passed_over_by(self, success: RunRef) -> bool:
        """Whether `success` is a later run of the job that did other work, and the first such."""
        is_later = success.job == self.ref.job and success.ended >= self.ref.ended
        would_resolve = is_later and self.kind in success.passed_checks and not self.passed_over
        return would_resolve and self.needs_redoing and not success.supersedes(self.ref)


def new_finding(kind: str, ref: RunRef, summary: str, fingerprint: str = "", parameters: str = "") -> Finding:
    key = content_id(kind, job_id(ref.job), fingerprint)[:16]
    return Finding(kind, key, one_line(summary, MAX_SUMMARY), ref, one_line(parameters, 100))


def fingerprint_of(message: str) -> str:
    """The start of a message, without the dates, ids and counts that differ from night to night."""
    # Stored keys depend on both limits.
    return _VARYING.sub("#", one_line(message[: 4 * MAX_SUMMARY], MAX_SUMMARY))
