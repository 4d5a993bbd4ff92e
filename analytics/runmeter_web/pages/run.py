"""One run."""

from collections import Counter
from datetime import timedelta

from starlette.requests import Request

from runmeter_common.formatting import json_object
from runmeter_schemas.levels import LEVELS
from runmeter_warehouse.connection import Row
from runmeter_warehouse.reading import listing, relatives, tree
from runmeter_warehouse.reading.explain import explain
from runmeter_warehouse.reading.reader import Reader
from runmeter_warehouse.reading.tree import Node
from runmeter_web.drawing import Scale
from runmeter_web.pages.shared import Context
from runmeter_web.requests import filters, levels, parameter

LINES = 200
LINES_BEFORE_A_FAILURE = 8
MOST_COLUMNS = 30


def show(request: Request, reader: Reader) -> Context:
    run = listing.one_run(reader, request.path_params["run"])
    run_id = run["run_id"]
    forest = tree.build(reader, [run], tree.SHOWN)
    nodes = list(forest.trees[0].walk())
    times = [time for _, node in nodes for time in (node.start, node.end) if time]
    if run["ended_at"] is None:
        times.append(run["last_seen_at"])
    return {
        "run": run,
        "ancestors": relatives.ancestors_of(reader, [run])[run_id][::-1],
        "attempts": relatives.attempts_of(reader, run),
        "cause": _root_cause(reader, forest.trees[0]),
        "forest": forest,
        "nodes": nodes,
        "scale": Scale(min(times), max(times)),
        "meters": [meter for _, node in nodes for meter in node.meters],
        "child_jobs": {node.run_id: node.name for _, node in nodes[1:] if node.kind == "run"},
        "summaries": [_table(row) for row in reader.query("run_summaries", run_id=run_id)],
        "incidents": reader.query("run_quality_incidents", run_id=run_id),
        "notes": [row["note"] for row in reader.query("run_skipped_checks", run_id=run_id)],
        "journal": reader.query("run_journal", run_id=run_id),
        **_logs(request, reader, run_id),
    }


def explanation(request: Request, reader: Reader) -> Context:
    run = listing.one_run(reader, request.path_params["run"])
    return {"run": run, "explanation": explain(reader, run)}


def _root_cause(reader: Reader, root: Node) -> Context | None:
    if not (path := root.root_cause()):
        return None
    culprit = path[-1]
    # Some tools give times to the second, and log the error just after the end.
    until = culprit.end + timedelta(seconds=1) if culprit.end else None
    lines = reader.query(
        "run_logs", run_id=culprit.run_id, backwards=True, until=until, limit=LINES_BEFORE_A_FAILURE
    )
    return {"path": path, "message": tree.reason_for(reader, culprit), "lines": lines}


def _logs(request: Request, reader: Reader, run_id: str) -> Context:
    chosen = {"run_id": run_id, "levels": levels(request), **filters(request, "run_logs", "step")}
    counts = reader.query("run_log_counts", run_id=run_id)
    by_level: Counter[str] = Counter()
    for row in counts:
        by_level[row["level"]] += row["lines"]
    after, before = (parameter(request, name, "Array(Int64)") for name in ("after", "before"))
    lines = reader.query("run_logs", **chosen, backwards=not after, beyond=after or before, limit=LINES + 1)
    more = len(lines) > LINES
    return {
        "lines": lines[:LINES] if after else lines[:LINES][::-1],
        "log_query": lines,
        "has_earlier": len(after) > 1 if after else more,
        "has_later": more if after else bool(before),
        "level_counts": {level: by_level[level] for level in LEVELS if by_level[level]},
        "log_steps": list(dict.fromkeys(row["step"] for row in counts if row["step"]))[:500],
    }


def _table(summary: Row) -> Context:
    records = [json_object(record) for record in summary["sample"]]
    columns = list(dict.fromkeys(name for record in records for name in record))[:MOST_COLUMNS]
    return {**summary, "columns": columns, "rows": records}
