"""Lists of runs."""

from collections.abc import Sequence
from typing import Any, get_args

from runmeter_schemas.events import Outcome
from runmeter_warehouse.connection import Row
from runmeter_warehouse.errors import NotFound, ParameterError
from runmeter_warehouse.reading import relatives
from runmeter_warehouse.reading.reader import Reader, Rows

STATUSES = (*(status for status in get_args(Outcome) if status != "reused"), "running", "lost")
PAGE = 50
_LINKS = ("alias", "parent_alias", "root_alias")


def newest_runs(reader: Reader, **filters: Any) -> Rows:
    """The `run_list` query, looking no further back than it must."""
    if unknown := set(filters.get("status") or ()) - set(STATUSES):
        raise ParameterError(f"status must be one of {', '.join(STATUSES)}, not {min(unknown)!r}")
    limit = PAGE if filters.get("limit") is None else filters["limit"]
    for depth in (min(8 * limit, 2**31), None):
        runs = reader.query("run_list", **filters | {"limit": limit, "depth": depth})
        if len(runs) >= limit:
            break
    return runs


def add_details(reader: Reader, runs: Sequence[Row]) -> None:
    """Add the other columns of `run_facts`, and `resolved_by`."""
    details = {
        row["run_id"]: row for row in reader.query_by_ids("run_details", (run["run_id"] for run in runs))
    }
    for run in runs:
        # A run that is being erased may be left in one table and not the other.
        run.update(details.get(run["run_id"], {}))
    relatives.mark_resolved(reader, runs)


def with_parent_and_root(reader: Reader, runs: Sequence[Row]) -> list[Row]:
    """Detailed runs, with the `parent_id` and `root_id` that the `runs` view gives them."""
    runs = [run for run in runs if "root_id" in run]
    above = relatives.ancestors_of(reader, runs)
    return [
        {name: value for name, value in run.items() if name not in _LINKS}
        | {"root_id": relatives.root_of(run, above[run["run_id"]])}
        for run in runs
    ]


def one_run(reader: Reader, text: str) -> Row:
    """The run that `text` names, in detail."""
    runs = reader.query_by_ids("runs_by_id", [run_id := reader.find_run(text)])
    add_details(reader, runs)
    if not runs:
        raise NotFound(f"run {run_id} has not been wholly stored yet")
    return runs[0]
