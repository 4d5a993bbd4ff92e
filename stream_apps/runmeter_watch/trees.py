"""Run trees by point look-ups. The `runs` view builds them from all history, which a check cannot afford."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.containment import isolate
from runmeter_watch.runs import RunFacts, fetch_runs

MAX_DEPTH = 100


class RunLink(msgspec.Struct, gc=False):
    """A row of `run_ties`: an alias that a run has `declared`, or else what it calls a run above it."""

    declared: bool
    name: str
    run_id: str


def ids_above(run: RunFacts) -> list[str]:
    """What a run calls its parent and its root, the parent first."""
    stated = (run.parent_id, run.parent_alias, run.root_id, run.root_alias)
    return [name for name in stated if name and name not in (run.run_id, run.alias)]


class RunTrees:
    """The trees of one batch of runs. Making it stores their links."""

    def __init__(self, warehouse: Warehouse, runs: Sequence[RunFacts]) -> None:
        self.warehouse = warehouse
        self.runs = {run.run_id: run for run in runs}
        self.aliases: dict[str, set[str]] = defaultdict(set)  # by run
        self.alias_owners: dict[str, set[str]] = defaultdict(set)  # by alias
        links = records.look_up(warehouse, RunLink, "watch_step_aliases", self.runs)
        links += [RunLink(True, run.alias, run.run_id) for run in runs if run.alias]
        self._add_aliases(links)
        links += [RunLink(False, name, run.run_id) for run in runs for name in ids_above(run)]
        records.write(warehouse, "run_ties", links)
        self._load_ancestors(runs)

    def ids(self, run: RunFacts) -> set[str]:
        return {run.run_id, *self.aliases.get(run.run_id, ())}

    def ancestors(self, run: RunFacts) -> list[RunFacts]:
        """Those that have arrived, the nearest first."""
        line = [run]
        while len(line) <= MAX_DEPTH and (above := self._nearest_above(line[-1])) and above not in line:
            line.append(above)
        return line[1:]

    def descendants(self, top: RunFacts) -> list[RunFacts]:
        found: dict[str, RunFacts] = {}
        level = [top]
        while level:
            run_ids = [run.run_id for run in level]
            self._add_aliases(records.look_up(self.warehouse, RunLink, "watch_step_aliases", run_ids))
            self._add_aliases(RunLink(True, run.alias, run.run_id) for run in level if run.alias)
            names = {name for run in level for name in self.ids(run)}
            links = records.look_up(self.warehouse, RunLink, "watch_run_links", names, declared=False)
            level = fetch_runs(self.warehouse, {link.run_id for link in links} - found.keys() - {top.run_id})
            found |= {run.run_id: run for run in level}
        self.runs |= found
        self._load_ancestors(list(found.values()))
        # Another night's run may have declared the same alias.
        return [run for run in found.values() if any(up.run_id == top.run_id for up in self.ancestors(run))]

    def _nearest_above(self, run: RunFacts) -> RunFacts | None:
        for name in ids_above(run):
            ids = {name, *self.alias_owners.get(name, ())} - {run.run_id}
            if known := [self.runs[run_id] for run_id in ids if run_id in self.runs]:
                return min(known, key=lambda other: (abs(other.began - run.began), other.run_id))
        return None

    def _load_ancestors(self, level: Sequence[RunFacts]) -> None:
        while level:
            aliases = (name for run in level for name in (run.parent_alias, run.root_alias) if name)
            links = records.look_up(self.warehouse, RunLink, "watch_run_links", aliases, declared=True)
            self._add_aliases(links)
            stated = {name for run in level for name in (run.parent_id, run.root_id) if name}
            level = self._readable(list((stated | {link.run_id for link in links}) - self.runs.keys()))
            self.runs |= {run.run_id: run for run in level}

    def _readable(self, run_ids: Sequence[str]) -> list[RunFacts]:
        """Leaves out a run that cannot be read, so that it does not make dead letters of those below it."""
        runs: list[RunFacts] = []
        list(isolate(len(run_ids), lambda some: runs.extend(fetch_runs(self.warehouse, run_ids[some]))))
        return runs

    def _add_aliases(self, links: Iterable[RunLink]) -> None:
        for link in links:
            self.aliases[link.run_id].add(link.name)
            self.alias_owners[link.name].add(link.run_id)
