"""Which recorded call a replay's call is.

A call is known by the task that made it, its own task and its arguments, and not by its place in
time, which threads and asyncio do not keep. Equal calls take their records in order.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

from runmeter._journal import results
from runmeter._journal.entries import TOP, JournalHeader, RecordedCall, Uses
from runmeter._journal.fingerprints import UNKNOWN

PATIENCE_S = 3.0
PARAMETER = "the run's parameter "  # begins the name of one, among what a call uses
NEW = -1  # the scope inside a call that has no record

defined: defaultdict[str, set[str]] = defaultdict(set)  # this process's tasks: their code, by name


class Call(NamedTuple):
    parent: int  # the `start` entry of the task that makes the call
    scope: int  # that task's record
    step: str
    task: str
    args: dict[str, str]
    code: str = ""
    uses: Uses | None = None


class Decision(NamedTuple):
    action: Literal["run", "reuse", "wait", "stop"]
    record: RecordedCall | None = None
    value: Any = None  # the result to reuse, or why to stop


def call_key(task: str, args: dict[str, str]) -> Hashable:
    return task, frozenset(args.items())


def _with_finished_work(records: list[RecordedCall]) -> set[int]:
    """The records that have a result, or have one beneath them."""
    found: set[int] = set()
    for record in reversed(records):
        if record.result or record.id in found:
            found.update((record.id, record.parent))
    return found


def _changed_uses(before: Uses | None, now: Uses | None) -> list[str]:
    """Other names come and go only with a change to the code that uses them, or with what can be known."""
    if not before or not now:
        return []
    names = [name for name in before | now if name.startswith(PARAMETER) or (name in before and name in now)]
    return [name for name in names if before.get(name) != now.get(name)]


def _listing(names: list[str]) -> str:
    listed = ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
    return f"what it depends on has changed ({listed})"


def is_named(task: str, patterns: Collection[str]) -> bool:
    names = (task, task.rpartition(".")[2])
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns for name in names)


class CallMatcher:
    """Decides for each call whether to run it or to reuse a record. Each record serves one call."""

    def __init__(self, header: JournalHeader, records: list[RecordedCall]) -> None:
        self._header, self._records = header, records
        self._claimed: set[int] = set()
        self._valuable = _with_finished_work(records)
        self._progress_at = 0.0
        self._waiting_since: dict[Hashable, float] = {}
        self._waited_out: set[Hashable] = set()
        self._children: defaultdict[int, list[RecordedCall]] = defaultdict(list)
        self._queues: defaultdict[Hashable, list[RecordedCall]] = defaultdict(list)  # the next is last
        for record in reversed(records):
            self._children[record.parent].append(record)
            self._queues[record.parent, call_key(record.task, record.args)].append(record)
            if not record.spare:
                group = record.parent, record.task
                self._queues[group].append(record)
                if record.id in self._valuable:
                    self._queues[group, "valuable"].append(record)
                for argument in record.args.items():
                    self._queues[group, argument].append(record)

    def claim(self, record: int) -> None:
        self._claimed.add(record)
        self._progress_at = time.monotonic()

    def unreached(self) -> list[RecordedCall]:
        """Finished calls that this attempt was expected to make, and has not."""
        missed = (call for call in self._records if call.result and call.id not in self._claimed)
        return [call for call in missed if not call.spare and self._ran_again(call.parent)]

    def decide(self, call: Call, concurrent: bool) -> Decision:
        if not self._records:
            return Decision("run")
        if record := self._first((call.scope, call_key(call.task, call.args))):
            return self._judge(call, record)
        group = call.scope, call.task
        if not self._first(group) or is_named(call.task, self._header.rerun):
            return Decision("run")
        # Either this call has changed, or it is new and has overtaken the recorded ones.
        if concurrent:
            if not self._first((group, "valuable")):
                return Decision("run")
            if self._is_worth_waiting(group):
                return Decision("wait")
        keys = [key for argument in call.args.items() if self._first(key := (group, argument))]
        most_telling: Hashable = min(keys, key=lambda key: len(self._queues[key]), default=group)
        return self._judge(call, self._queues[most_telling][-1])

    def _ran_again(self, record: int) -> bool:
        return record == TOP or (record in self._claimed and not self._records[record - 1].result)

    def _first(self, key: Hashable) -> RecordedCall | None:
        queue = self._queues.get(key)
        while queue and queue[-1].id in self._claimed:
            queue.pop()
        return queue[-1] if queue else None

    def _is_worth_waiting(self, group: Hashable) -> bool:
        now = time.monotonic()
        if now - max(self._progress_at, self._waiting_since.setdefault(group, now)) > PATIENCE_S:
            self._waited_out.add(group)
        return group not in self._waited_out

    def _judge(self, call: Call, record: RecordedCall) -> Decision:
        if not record.result:
            return Decision("run", record)
        changes = dict(self._changes(call, record))
        if any(is_named(task, self._header.rerun) for task in changes):
            return Decision("run", record)
        for task, change in changes.items():
            if not is_named(task, self._header.reuse):
                offer = f"Add `--reuse {task}` to take the recorded result, or `--rerun {task}` to run it"
                if call.args != record.args:
                    offer += (
                        ". If the calls only come in another order, `--rerun` still skips those that finished"
                    )
                return Decision("stop", record, f"task {task} finished before, but {change}. {offer}")
        try:
            return Decision("reuse", record, results.decode(record.result))
        except results.Unstorable as error:
            if is_named(call.task, self._header.rerun):
                return Decision("run", record)
            problem = f"task {call.task} finished before, but its result cannot be restored: {error}"
            return Decision("stop", record, f"{problem}. Add `--rerun {call.task}` to run it")

    def _changes(self, call: Call, record: RecordedCall) -> Iterator[tuple[str, str]]:
        inside = list(self._finished_inside(record))
        changed = _changed_uses(record.uses, call.uses)
        # What the tasks inside it use is theirs to answer for.
        theirs = {name for name in changed for inner in inside if name in (inner.uses or ())}
        own = [name for name in changed if name not in theirs or name.startswith(PARAMETER)]
        names = list({**record.args, **call.args})
        if call.code != record.code:
            yield call.task, "its code has changed"
        elif differing := [name for name in names if call.args.get(name) != record.args.get(name)]:
            yield call.task, f"its arguments have changed ({', '.join(differing)})"
        elif own:
            yield call.task, _listing(own)
        elif unknown := [name for name in names if call.args[name] == UNKNOWN]:
            yield call.task, f"its arguments cannot be compared with the record ({', '.join(unknown)})"
        elif record.altered:
            yield call.task, f"it altered its arguments ({', '.join(record.altered)}), as skipping would not"
        for inner in inside:
            if inner.task in defined and inner.code not in defined[inner.task]:
                yield inner.task, f"its code has changed, and task {call.task} holds its result"
            elif used := [name for name in changed if name in (inner.uses or ())]:
                yield inner.task, f"{_listing(used)}, and task {call.task} holds its result"

    def _finished_inside(self, record: RecordedCall) -> Iterator[RecordedCall]:
        inside = list(self._children.get(record.id, ()))
        while inside:
            inner = inside.pop()
            inside += self._children.get(inner.id, ())
            if inner.result:
                yield inner
