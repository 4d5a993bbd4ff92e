"""Where one run's time went: on the chain of work that its end waited for, and off it."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from runmeter_warehouse.reading.tree import Node

Key = tuple[str, ...]  # the names of the steps and child jobs that lead to a node
Span = tuple[int, int]  # microseconds
Executions = Mapping[tuple[str, str | None], list[Span]]  # by run id and step

# A step can seem to end after the next has begun: hosts' clocks differ, and some tools give whole seconds.
CLOCK_SLOP_US = 50_000
SECOND_US = 1_000_000


@dataclass
class Profile:
    """By key, in microseconds. A node's time leaves out that of the nodes within it."""

    on_path: Counter[Key] = field(default_factory=Counter)
    busy: Counter[Key] = field(default_factory=Counter)
    rows: Counter[Key] = field(default_factory=Counter)


class _Timed:
    def __init__(self, node: Node, key: Key, executions: Executions) -> None:
        self.node = node
        self.key = key
        self.spans = executions.get((node.run_id, node.step), [])
        if node.kind == "run" and node.start and node.duration_ms is not None:
            start = round(node.start.timestamp() * 1e6)
            self.spans = [(start, start + 1000 * node.duration_ms)]
        self.inner: list[tuple[int, int, _Timed]] = []  # end, start and owner, in order

    def chain(self, start: int, end: int) -> Iterator[tuple["_Timed", int, int]]:
        """Back from `end`: the inner span that finished last, then the one that it waited for, and so on."""
        slop = CLOCK_SLOP_US if start % SECOND_US else SECOND_US
        index = len(self.inner)
        while end > start:
            index = bisect_right(self.inner, end + slop, hi=index, key=lambda span: span[0]) - 1
            if index < 0 or self.inner[index][0] <= start:
                return
            inner_end, inner_start, owner = self.inner[index]
            if inner_end - end <= (inner_end - inner_start) / 2:
                yield owner, max(start, inner_start), min(end, inner_end)
                end = max(start, inner_start)


def profile(tree: Node, executions: Executions) -> Profile:
    result = Profile()
    nodes = [root := _Timed(tree, (), executions)]
    for timed in nodes:
        waiting = [(timed.key, child) for child in timed.node.children]
        for outer, child in waiting:
            inner_node = _Timed(child, (*outer, child.name), executions)
            if inner_node.spans:
                nodes.append(inner_node)
                timed.inner += ((end, start, inner_node) for start, end in inner_node.spans)
            else:  # with no times of its own, it hands its children to its parent
                waiting += ((inner_node.key, deeper) for deeper in child.children)
        # Of spans that end together, the longest is taken first.
        timed.inner.sort(key=lambda span: (span[0], -span[1]))
        if timed.node.meters:
            result.rows[timed.key] += max(meter["count"] for meter in timed.node.meters)
        for start, end in timed.spans:
            result.busy[timed.key] += (
                end - start - sum(to - since for _, since, to in timed.chain(start, end))
            )

    path = [(root, start, end) for start, end in root.spans]
    for timed, start, end in path:
        inner = list(timed.chain(start, end))
        result.on_path[timed.key] += end - start - sum(to - since for _, since, to in inner)
        path += inner
    return result
