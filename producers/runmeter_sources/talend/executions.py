"""Tell apart the executions of a job that had one pid, by the times of their rows. Times are in seconds."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

SLACK_S = 12 * 3600  # a row further than this from a job's begin and end is not of that execution
SILENCE_S = 30 * 86_400  # parts rows that have no begin or end to go by


class TimedRow(NamedTuple):
    """A job's begin or end, or all of its other rows of one second, which have no `kind`."""

    second: int
    kind: str = ""
    seq: int = 0
    status: str = ""
    duration_s: int = -1  # unknown

    @property
    def start(self) -> int:
        return self.second - max(self.duration_s, 0)


@dataclass(eq=False)
class Execution:
    start: int
    end: int | None = None


def executions_of(rows: Collection[TimedRow]) -> dict[TimedRow, Execution]:
    """The execution that each row belongs to, whatever their order."""
    # A row that was read half-written, or in the hour that repeats, has several versions.
    versions = {(row.kind, row.seq): row for row in sorted(rows) if row.kind}
    # By another route, the same row may have another number.
    alike = {key: row._replace(seq=0) for key, row in versions.items()}
    marks = sorted(set(alike.values()))
    owners = {row: Execution(row.second) for row in marks if row.kind == "run_start"}
    begun = list(owners.values())
    owners |= {row: _ended_by(row, begun) for row in marks if row.kind == "run_end"}
    known = sorted(dict.fromkeys(owners.values()), key=_start)

    found = {row: owners[alike[row.kind, row.seq]] for row in rows if row.kind}
    unmarked: Execution | None = None
    before = 0
    for row in sorted(row for row in rows if not row.kind):
        if execution := _around(row.second, known):
            unmarked = None
        elif unmarked and row.second - before <= SILENCE_S and not _any_between(before, row.second, known):
            execution = unmarked
        else:
            execution = unmarked = Execution(row.second)
        found[row], before = execution, row.second
    return found


def _start(execution: Execution) -> int:
    return execution.start


def _ended_by(end: TimedRow, begun: list[Execution]) -> Execution:
    """The open execution that began nearest to where the end's duration points, or else a new one."""
    index = bisect_left(begun, end.start, key=_start)
    near = [
        candidate
        for candidate in begun[max(0, index - 1) : index + 1]
        if candidate.end is None
        and candidate.start <= end.second
        and (end.duration_s < 0 or end.start - candidate.start <= SLACK_S)
    ]
    execution = min(
        near, key=lambda candidate: abs(candidate.start - end.start), default=Execution(end.start)
    )
    execution.end = end.second
    return execution


def _around(second: int, known: list[Execution]) -> Execution | None:
    """The execution that was running at this time, or else the nearest within the slack."""
    index = bisect_right(known, second, key=_start)
    distances = {}
    if index:
        earlier = known[index - 1]
        distances[earlier] = 0 if earlier.end is None else max(0, second - earlier.end)
    if index < len(known):
        distances[known[index]] = known[index].start - second
    near = [candidate for candidate, distance in distances.items() if distance <= SLACK_S]
    return min(near, key=distances.__getitem__, default=None)


def _any_between(first: int, last: int, known: list[Execution]) -> bool:
    return bisect_right(known, first, key=_start) < bisect_right(known, last, key=_start)
