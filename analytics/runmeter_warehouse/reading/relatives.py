"""Parents, children and replays of a few runs. The `runs` view works out the same for all runs at once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from runmeter_warehouse.connection import Row
from runmeter_warehouse.reading.reader import Reader

MAX_DEPTH = 100


def children_of(reader: Reader, run_ids: Iterable[str]) -> list[Row]:
    parents = set(run_ids)
    named = {run["run_id"]: run for run in reader.query_by_ids("run_children", sorted(parents))}
    return [run for run in resolve_aliases(reader, list(named.values())) if run["parent_id"] in parents]


def ancestors_of(reader: Reader, runs: Sequence[Row]) -> dict[str, list[Row]]:
    """For each run, the stored runs above it, nearest first. Aliases in `runs` are resolved in place."""
    known: dict[str, Row] = {}
    level = runs
    for _ in range(MAX_DEPTH):
        known |= {run["run_id"]: run for run in resolve_aliases(reader, level)}
        parents = {run["parent_id"] for run in level} - known.keys() - {None}
        if not (level := reader.query_by_ids("runs_by_id", sorted(parents))):
            break
    lines = {}
    for run in runs:
        line = {run["run_id"]: (above := run)}
        while above["parent_id"] in known and above["parent_id"] not in line:
            above = known[above["parent_id"]]
            line[above["run_id"]] = above
        lines[run["run_id"]] = list(line.values())[1:]
    return lines


def root_of(run: Row, ancestors: Sequence[Row]) -> str:
    line = [run, *ancestors]
    stated = next((above["root_id"] for above in line if above["root_id"]), None)
    ids, beyond = [above["run_id"] for above in line], line[-1]["parent_id"]
    if beyond in ids:  # the parents form a ring
        beyond = min(ids[ids.index(beyond) :])
    return str(stated or beyond or ids[-1])


def resolve_aliases(reader: Reader, runs: Sequence[Row]) -> Sequence[Row]:
    """Fill in parents and roots known only by alias. Of two owners, the nearer in time is meant."""
    wanted = [
        (run, link)
        for run in runs
        for link in ("parent", "root")
        if run[f"{link}_alias"] is not None and run[f"{link}_id"] is None
    ]
    owners = defaultdict(list)
    for owner in reader.query_by_ids(
        "alias_owners", (run[f"{link}_alias"] for run, link in wanted), "aliases"
    ):
        owners[owner["alias"]].append(owner)
    for run, link in wanted:
        seen_at = run["first_seen_at"]
        candidates = [
            (
                abs((owner["seen_at"] or seen_at) - seen_at),
                owner["run_id"],
                owner["step"],
            )
            for owner in owners[run[f"{link}_alias"]]
            if owner["run_id"] != run["run_id"]
        ]
        if candidates:
            _, run[f"{link}_id"], step = min(candidates)
            if link == "parent":
                run["parent_step"] = run["parent_step"] or step or None
    return runs


def replays_of(reader: Reader, run_ids: Iterable[str]) -> dict[str, list[Row]]:
    """For each run that has any, its replays and theirs."""
    origins = {run_id: {run_id} for run_id in run_ids}
    later: dict[str, dict[str, Row]] = defaultdict(dict)
    while origins:
        found = reader.query_by_ids("run_replays", origins)
        origins = {
            run["run_id"]: {first for first in origins[run["replay_of"]] if run["run_id"] not in later[first]}
            for run in found
        }
        for run in found:
            for first in origins[run["run_id"]]:
                later[first][run["run_id"]] = run
        origins = {run_id: firsts for run_id, firsts in origins.items() if firsts}
    return {first: list(runs.values()) for first, runs in later.items()}


def mark_resolved(reader: Reader, runs: Sequence[Row]) -> None:
    """Set `resolved_by` on each run: the replay that succeeded where it did not."""
    later = replays_of(reader, (run["run_id"] for run in runs if run["status"] != "success"))
    for run in runs:
        successes = (
            replay["run_id"] for replay in later.get(run["run_id"], ()) if replay["status"] == "success"
        )
        run["resolved_by"] = next(successes, None)


def attempts_of(reader: Reader, run: Row) -> list[Row]:
    """The first attempt and all of its replays, in order. Empty if there was only ever one."""
    seen = {run["run_id"]}
    while run["replay_of"] not in {None, *seen} and (
        earlier := reader.query_by_ids("runs_by_id", [run["replay_of"]])
    ):
        run = earlier[0]
        seen.add(run["run_id"])
    later = replays_of(reader, [run["run_id"]]).get(run["run_id"], [])
    chain = {
        attempt["run_id"]: attempt
        for attempt in [run, *sorted(later, key=lambda attempt: attempt["began_at"])]
    }
    return list(chain.values()) if later else []
