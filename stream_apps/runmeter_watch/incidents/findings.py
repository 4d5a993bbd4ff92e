"""A finding is one thing wrong with one run. Incidents gather the findings that share a cause."""

import re
from datetime import datetime

import msgspec

from runmeter_schemas.identity import content_id
from runmeter_watch.runs import Job, job_id

FAILURE_KINDS = ("failed", "lost", "stopped")
QUALITY_KINDS = ("overtime", "band", "balance", "anomaly")  # what can be wrong with a run that succeeds
OWN_TROUBLES = ("lag", "delivery", "unjudged")  # of runmeter itself
KINDS = (*FAILURE_KINDS, "missed", *QUALITY_KINDS, *OWN_TROUBLES)
# Within a family, a run's finding is explained by that of a run below it.
FAMILIES = {**dict.fromkeys(FAILURE_KINDS, "fault"), "overtime": "overtime", "anomaly": "anomaly"}

Identity = tuple[str, str | datetime]  # a finding's key, and its run or its time

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_DAYS = "(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?"
_MONTHS = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*(?=[ ,-]+\\d)"
_VARYING = re.compile(rf"(?<=/tmp)\S+|\b(?:{_UUID}|{_DAYS}|{_MONTHS}|\w*\d(?:[\w.,]*\w)?)\b")


class Attempt(msgspec.Struct, omit_defaults=True):
    """A run's place in time and in its tree. For a run that never came, the time in which it should have."""

    job: Job
    began: datetime
    ended: datetime
    run_id: str | None = None
    names: frozenset[str] = frozenset()
    above: frozenset[str] = frozenset()  # the names of all its ancestors
    parent: str | None = None
    parameters: str | None = None  # a hash of them all
    declared: str | None = None  # a hash of those that say which work it did
    any_parameters: bool = False  # its job does the same work, whatever they are
    slot: str | None = None  # the time that a scheduler ran it for
    replay_of: str | None = None
    clears: tuple[str, ...] = ()  # the kinds of finding that this run is known to be free of

    def is_below(self, other: "Attempt") -> bool:
        return self.run_id != other.run_id and not self.above.isdisjoint(other.names)

    def replays(self, earlier: "Attempt") -> bool:
        return self.replay_of is not None and self.replay_of == earlier.run_id

    def follows(self, earlier: "Attempt") -> bool:
        """A parallel shard does not, and nor does the next item of the parent's loop."""
        afterwards = self.began >= earlier.ended
        alike = self.parameters == earlier.parameters or (
            self.declared is not None and self.declared == earlier.declared
        )
        if self.parent and self.parent == earlier.parent:
            return afterwards and alike
        return afterwards or (alike and self.began > earlier.began and self.ended >= earlier.ended)

    def covers(self, earlier: "Attempt") -> bool:
        """Another customer's run does other work, and so does a backfill."""
        if self.any_parameters or self.parameters == earlier.parameters:
            return True
        return self.declared == earlier.declared and not (self.slot and self.slot < (earlier.slot or ""))


class Finding(msgspec.Struct, omit_defaults=True):
    kind: str
    key: str  # the same for the same job going wrong in the same way
    summary: str
    attempt: Attempt
    parameters: str = ""  # which work it is about, for people
    passed_over: bool = False  # the job has succeeded since, with other work

    @property
    def is_about_work(self) -> bool:
        """Work that was only slow is done, and needs no redoing."""
        return self.kind != "overtime"

    @property
    def declared(self) -> str | None:
        return self.attempt.declared if self.is_about_work else None

    def is_mended_by(self, success: Attempt) -> bool:
        if self.kind not in success.clears or success.run_id == self.attempt.run_id:
            return False
        if success.replays(self.attempt):
            return True
        redone = success.covers(self.attempt) or not self.is_about_work
        return redone and success.job == self.attempt.job and success.follows(self.attempt)

    def is_passed_over_by(self, success: Attempt) -> bool:
        if success.parameters == self.attempt.parameters:
            return False
        is_later = success.job == self.attempt.job and success.ended >= self.attempt.ended
        return (
            is_later
            and self.kind in success.clears
            and self.is_about_work
            and not success.covers(self.attempt)
        )

    @property
    def identity(self) -> Identity:
        return self.key, self.attempt.run_id or self.attempt.began


def finding(kind: str, attempt: Attempt, summary: str, way: str = "", parameters: str = "") -> Finding:
    key = content_id(kind, job_id(attempt.job), way)[:16]
    return Finding(kind, key, one_line(summary), attempt, one_line(parameters, 100))


def way_of_failing(message: str) -> str:
    """A message without the dates, ids and counts that differ from night to night."""
    return _VARYING.sub("#", one_line(message))


def one_line(text: str, limit: int = 400) -> str:
    line = " ".join(text[: 4 * limit].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
