"""A finding is one thing wrong with one run. Incidents gather the findings that share a cause."""

import re
from datetime import datetime

import msgspec

from runmeter_schemas.identity import content_id
from runmeter_streams.watch.runs import Job, job_id

FAULTS = ("failed", "lost", "stopped")
DOUBTS = ("overtime", "band", "balance", "anomaly")  # what can be wrong with a run that succeeds
KINDS = (*FAULTS, "missed", *DOUBTS, "lag", "delivery")
# Within a family, a run's finding is explained by that of a run below it.
FAMILIES = {**dict.fromkeys(FAULTS, "fault"), "overtime": "overtime", "anomaly": "anomaly"}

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
    parameters: str | None = None  # a hash
    replay_of: str | None = None
    clears: tuple[str, ...] = ()  # the kinds of finding that this run is known to be free of

    def is_below(self, other: "Attempt") -> bool:
        return self.run_id != other.run_id and not self.above.isdisjoint(other.names)

    def redoes(self, earlier: "Attempt") -> bool:
        """A parallel shard, or the next item of the parent's loop, does other work and mends nothing."""
        if self.run_id == earlier.run_id:
            return False
        if self.replay_of and self.replay_of == earlier.run_id:
            return True
        afterwards = self.began >= earlier.ended
        same_work = self.parameters == earlier.parameters
        if self.parent and self.parent == earlier.parent:
            return afterwards and same_work
        return afterwards or (same_work and self.began > earlier.began and self.ended >= earlier.ended)


class Finding(msgspec.Struct):
    kind: str
    key: str  # the same for the same job going wrong in the same way
    summary: str
    attempt: Attempt

    @property
    def identity(self) -> Identity:
        return self.key, self.attempt.run_id or self.attempt.began


def finding(kind: str, attempt: Attempt, summary: str, way: str = "") -> Finding:
    return Finding(kind, content_id(kind, job_id(attempt.job), way)[:16], one_line(summary), attempt)


def way_of_failing(message: str) -> str:
    """A message without the dates, ids and counts that differ from night to night."""
    return _VARYING.sub("#", one_line(message))


def one_line(text: str, limit: int = 400) -> str:
    line = " ".join(text[: 4 * limit].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
