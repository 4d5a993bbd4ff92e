"""A run with its steps and child runs, as one tree."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from runmeter_common.formatting import levels_from
from runmeter_warehouse.connection import Row
from runmeter_warehouse.reading import relatives
from runmeter_warehouse.reading.reader import Reader, Rows

BAD = ("failure", "lost")
SHOWN = 100
CROWDED = 20
_URGENCY = {"failure": 0, "lost": 1, "running": 2, "stopped": 3}


@dataclass(eq=False)
class Node:
    kind: Literal["run", "step"]
    name: str
    row: Row
    children: list["Node"] = field(default_factory=list)
    meters: list[Row] = field(default_factory=list)
    left_out: int = 0  # of a run's steps and child runs
    folded: bool = False  # what is beneath it was not fetched

    @property
    def run_id(self) -> str:
        return str(self.row["run_id"])

    @property
    def step(self) -> str | None:
        return self.row.get("step")

    @property
    def status(self) -> str | None:
        """None for a step that only a meter or a child run names."""
        return self.row.get("status")

    @property
    def duration_ms(self) -> int | None:
        return self.row.get("duration_ms")

    @property
    def start(self) -> datetime | None:
        own = self.row.get("started_at") or self.row.get("began_at") or self.row.get("ended_at")
        return own or min((start for child in self.children if (start := child.start)), default=None)

    @property
    def end(self) -> datetime | None:
        return self.row.get("ended_at")

    def walk(self) -> Iterator[tuple[int, "Node"]]:
        """This node and all beneath it, each with its depth."""
        stack = [(0, self)]
        while stack:
            yield (top := stack.pop())
            stack.extend((top[0] + 1, child) for child in reversed(top[1].children))

    def root_cause(self) -> list["Node"]:
        """The way down to the deepest failure beneath a failed run; of several, the first to end."""
        if self.status not in BAD:
            return []
        best, stack = [self], [[self]]
        while stack:
            path = stack.pop()
            if path[-1].status in BAD and _blame(path) > _blame(best):
                best = path
            # A failure beneath something that succeeded was handled there.
            stack.extend([*path, child] for child in path[-1].children if child.status != "success")
        return best


@dataclass
class Forest:
    trees: list[Node]
    steps: Rows
    meters: Rows


def build(reader: Reader, roots: Sequence[Row], most: int | None = None) -> Forest:
    """The trees below these runs.

    With `most`, keep that many child runs a level and steps a run: the failed first, then the longest.
    On a crowded level, the runs that succeeded are then also left folded.
    """
    runs = {run["run_id"]: _run_node(run) for run in roots}
    level, below = list(runs), []
    for _ in range(relatives.MAX_DEPTH):
        found = [run for run in relatives.children_of(reader, level) if run["run_id"] not in runs]
        below += (kept := _most_important(found, most, runs, "parent_id"))
        crowded = most is not None and len(kept) > CROWDED
        runs |= {run["run_id"]: _run_node(run, crowded and run["status"] == "success") for run in kept}
        if not (level := [run["run_id"] for run in kept if not runs[run["run_id"]].folded]):
            break

    expanded = [run_id for run_id, node in runs.items() if not node.folded]
    steps, meters = reader.query_by_ids("run_steps", expanded), reader.query_by_ids("run_meters", expanded)
    places = _Places(runs, steps)
    by_run = defaultdict(list)
    for step in steps:
        by_run[step["run_id"]].append(step)
    for own in by_run.values():
        for step in _most_important(own, most, runs, "run_id"):
            places.at(step["run_id"], step["step"])
    hidden = places.rows.keys() - places.made.keys()
    for meter in meters:
        if (meter["run_id"], meter["step"]) not in hidden:
            places.at(meter["run_id"], meter["step"]).meters.append(meter)
    for run in below:
        places.at(run["parent_id"], run["parent_step"]).children.append(runs[run["run_id"]])
    for node in [*runs.values(), *places.made.values()]:
        node.children.sort(key=lambda child: (child.start is None, child.start, child.name))
    return Forest([runs[run["run_id"]] for run in roots], steps, meters)


def reason_for(reader: Reader, failed: Node) -> str:
    """A step with no message is given the first error that it logged, or else its run's message."""
    if failed.status == "lost":
        return "It stopped reporting before it ended."
    sources = [failed.row]
    if failed.step and not failed.row["message"]:
        errors = {"step": failed.step, "levels": levels_from("error"), "limit": 1}
        sources = reader.query("run_logs", run_id=failed.run_id, **errors) or reader.query_by_ids(
            "runs_by_id", [failed.run_id]
        )
    return next((row["message"] for row in sources if row["message"]), "No message was recorded.")


def flatten(reader: Reader, tree: Node) -> list[Row]:
    """One object for each run and step, in the order of the tree."""
    cause = tree.root_cause()[-1:]
    return [
        {
            "kind": node.kind,
            "depth": depth,
            "name": node.name,
            "step": None,
            "status": None,
            "duration_ms": None,
            "message": None,
            **node.row,
            "meters": node.meters,
            "left_out": node.left_out,
            "folded": node.folded,
            "root_cause": reason_for(reader, node) if node in cause else None,
        }
        for depth, node in tree.walk()
    ]


class _Places:
    """The node for each step path, made when it is first asked for."""

    def __init__(self, runs: dict[str, Node], steps: Sequence[Row]) -> None:
        self.runs = runs
        self.rows = {(step["run_id"], step["step"]): step for step in steps}
        self.made: dict[tuple[str, str], Node] = {}

    def at(self, run_id: str, path: str | None) -> Node:
        node = self.runs[run_id]
        if not path:
            return node
        # A name may hold a slash, as s3://bucket/key does. Only a step that exists can hold another.
        outer = [path[: slash.start()] for slash in re.finditer("/", path)]
        for step in [*(prefix for prefix in outer if (run_id, prefix) in self.rows), path]:
            if (run_id, step) not in self.made:
                name = step.removeprefix(f"{node.step}/") if node.step else step
                row = self.rows.get((run_id, step), {"run_id": run_id, "step": step})
                self.made[run_id, step] = Node("step", name, row)
                node.children.append(self.made[run_id, step])
            node = self.made[run_id, step]
        return node


def _run_node(run: Row, folded: bool = False) -> Node:
    return Node("run", run["job"] or run["run_id"], run, folded=folded)


def _most_important(rows: list[Row], most: int | None, runs: dict[str, Node], owner: str) -> list[Row]:
    if most is None or len(rows) <= most:
        return rows
    rows = sorted(rows, key=lambda row: (_URGENCY.get(row["status"], 9), -(row["duration_ms"] or 0)))
    for row in rows[most:]:
        runs[row[owner]].left_out += 1
    return rows[:most]


def _blame(path: list[Node]) -> tuple[int, timedelta]:
    start, end = path[0].start, path[-1].end
    return len(path), start - end if start and end else timedelta.min
