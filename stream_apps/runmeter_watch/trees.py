"""Lineage by point look-ups. The `runs` view works it out over all history, which a check cannot afford."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.containment import isolate
from runmeter_watch.runs import Run, fetch_runs

MAX_DEPTH = 100


class Tie(msgspec.Struct, gc=False):
    declared: bool
    name: str
    run_id: str


def names_above(run: Run) -> list[str]:
    """What a run calls its parent and its root, the parent first."""
    given = (run.parent_id, run.parent_alias, run.root_id, run.root_alias)
    return [name for name in given if name and name not in (run.run_id, run.alias)]


class Trees:
    """The lineage of one batch of runs."""

    def __init__(self, warehouse: Warehouse, runs: Sequence[Run]) -> None:
        self.warehouse = warehouse
        self.runs = {run.run_id: run for run in runs}
        self.aliases: dict[str, set[str]] = defaultdict(set)  # by run
        self.declarers: dict[str, set[str]] = defaultdict(set)  # by alias
        ties = records.look_up(warehouse, Tie, "watch_step_aliases", self.runs)
        ties += [Tie(True, run.alias, run.run_id) for run in runs if run.alias]
        self._note(ties)
        ties += [Tie(False, name, run.run_id) for run in runs for name in names_above(run)]
        records.write(warehouse, "run_ties", ties)
        self._load_ancestors(runs)

    def names(self, run: Run) -> set[str]:
        return {run.run_id, *self.aliases.get(run.run_id, ())}

    def ancestors(self, run: Run) -> list[Run]:
        """Those that have arrived, the nearest first."""
        line = [run]
        while len(line) <= MAX_DEPTH and (above := self._nearest_above(line[-1])) and above not in line:
            line.append(above)
        return line[1:]

    def descendants(self, top: Run) -> list[Run]:
        found: dict[str, Run] = {}
        level = [top]
        while level:
            self._note(
                records.look_up(self.warehouse, Tie, "watch_step_aliases", (run.run_id for run in level))
            )
            self._note(Tie(True, run.alias, run.run_id) for run in level if run.alias)
            names = {name for run in level for name in self.names(run)}
            ties = records.look_up(self.warehouse, Tie, "watch_ties", names, declared=False)
            level = fetch_runs(self.warehouse, {tie.run_id for tie in ties} - found.keys() - {top.run_id})
            found |= {run.run_id: run for run in level}
        self.runs |= found
        self._load_ancestors(list(found.values()))
        # Another night's run may have declared the same alias.
        return [run for run in found.values() if any(up.run_id == top.run_id for up in self.ancestors(run))]

    def _nearest_above(self, run: Run) -> Run | None:
        for name in names_above(run):
            ids = {name, *self.declarers.get(name, ())} - {run.run_id}
            if known := [self.runs[run_id] for run_id in ids if run_id in self.runs]:
                return min(known, key=lambda other: (abs(other.began - run.began), other.run_id))
        return None

    def _load_ancestors(self, level: Sequence[Run]) -> None:
        while level:
            aliases = (name for run in level for name in (run.parent_alias, run.root_alias) if name)
            ties = records.look_up(self.warehouse, Tie, "watch_ties", aliases, declared=True)
            self._note(ties)
            stated = {name for run in level for name in (run.parent_id, run.root_id) if name}
            level = self._readable(list((stated | {tie.run_id for tie in ties}) - self.runs.keys()))
            self.runs |= {run.run_id: run for run in level}

    def _readable(self, run_ids: Sequence[str]) -> list[Run]:
        """A run that cannot be read is set aside in its own turn, and must not take those below with it."""
        runs: list[Run] = []
        list(isolate(len(run_ids), lambda some: runs.extend(fetch_runs(self.warehouse, run_ids[some]))))
        return runs

    def _note(self, ties: Iterable[Tie]) -> None:
        for tie in ties:
            self.aliases[tie.run_id].add(tie.name)
            self.declarers[tie.name].add(tie.run_id)
