"""A job's own record of its calls, which owes nothing to runmeter.

The job writes a line before each call, so every line but the last is a call that returned.
"""

import mmap
import time
from collections import Counter
from dataclasses import dataclass, field

REST = "rest"  # not a call: it shows that the one before it returned
_HEADER = 8  # the number of events so far
_LINE_BYTES = 200


class Tally:
    """Mapped, so that it outlives a kill and no file-size limit stops it."""

    def __init__(self, path):
        with path.open("r+b") as file:
            self.lines = mmap.mmap(file.fileno(), 0)
        self.lines.seek(_HEADER)
        self.events = 0

    def note(self, line, events=1):
        self.lines.write(f"{line}\n".encode())
        self.events += events

    def rest(self):
        self.note(REST, 0)
        self.lines[:_HEADER] = self.events.to_bytes(_HEADER)


def make_room(path, events):
    with path.open("wb") as file:
        file.truncate(2**20 + events * _LINE_BYTES)


def events_so_far(path):
    with path.open("rb") as file:
        return int.from_bytes(file.read(_HEADER))


@dataclass
class Run:
    job: str
    clock: float
    status: str | None = None
    lines: list = field(default_factory=list)  # of `logs` and `changes`
    begun: Counter = field(default_factory=Counter)
    ended: Counter = field(default_factory=Counter)
    failed: Counter = field(default_factory=Counter)
    counted: Counter = field(default_factory=Counter)  # by step
    settled: Counter = field(default_factory=Counter)  # the same, when the step last ended

    @classmethod
    def of(cls, calls):
        _, job, clock = calls[0].split("|")
        run = cls(job, float(clock))
        for call in calls[1:]:
            if call.startswith(("log|", "change|")):
                run.lines.append(call)
                continue
            match call.split("|"):
                case "begin", step:
                    run.begun[step] += 1
                case "count", step, amount:
                    run.counted[step] += int(amount)
                case "end", step, status:
                    run.ended[step] += 1
                    run.failed[step] += status == "failure"
                    run.settled[step] = run.counted[step]
                case "finish", status:
                    run.status = status
        return run

    @property
    def events(self):
        """All but meter totals and heartbeats, whose number depends on timing."""
        return 1 + len(self.lines) + self.begun.total() + self.ended.total() + bool(self.status)


def start_line(job):
    return f"start|{job}|{time.time()}"


def read(path):
    """For each run, what it may be: a call that a kill cut short gives two answers. None is no run."""
    written = path.read_bytes()[_HEADER:].partition(b"\0")[0]
    runs = []
    for line in written[: written.rfind(b"\n") + 1].decode().splitlines():
        if line.startswith("start|"):
            runs.append([])
        runs[-1].append(line)
    for calls in runs:
        whole = Run.of(calls)
        cut_short = calls[-1] != REST
        yield [whole, Run.of(calls[:-1]) if calls[1:] else None] if cut_short else [whole]
