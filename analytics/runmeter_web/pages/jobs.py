"""All jobs, and one job's history."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from starlette.requests import Request

from runmeter_warehouse.connection import Row
from runmeter_warehouse.errors import NotFound
from runmeter_warehouse.reading import listing
from runmeter_warehouse.reading.reader import Reader, Rows
from runmeter_web.pages.overview import DAY, outcomes_by_day
from runmeter_web.pages.shared import Context, window_end
from runmeter_web.requests import filters, period

PAGE = 100
HISTORY = 60
MOST_HISTORY = 300
MOST_SERIES = 7


def show_all(request: Request, reader: Reader) -> Context:
    length = period(request) or timedelta(days=90)
    until = window_end(request, reader, timedelta())
    chosen = filters(request, "jobs", "name", "offset")
    return {
        "jobs": reader.query("jobs", since=until - length, until=until, limit=PAGE, **chosen),
        "until": until,
    }


def show_one(request: Request, reader: Reader) -> Context:
    job = request.path_params["job"]
    chosen = filters(request, "run_list", "project", "context", "limit")
    limit = min(chosen.pop("limit") or HISTORY, MOST_HISTORY)
    if not (runs := listing.newest_runs(reader, job=job, limit=limit, **chosen)):
        raise NotFound(f"no run of a job named {job!r} matches")
    listing.add_details(reader, runs)
    run_ids = [run["run_id"] for run in runs]
    # A replay skips work, so its times and counts say nothing of the job's.
    firsts = [run for run in reversed(runs) if run["replay_of"] is None]
    first_ids = [run["run_id"] for run in firsts]
    statistics = reader.query("job_statistics", run_ids=run_ids)
    timed = [run for run in firsts if run["duration_ms"] is not None]
    latest = next((run for run in reversed(firsts) if run["status"] != "running"), runs[0])
    until = runs[0]["began_at"] + timedelta(seconds=1)
    since = min(runs[-1]["began_at"], until - 6 * DAY)
    return {
        "job": job,
        "runs": runs,
        "statistics": statistics,
        "trend": {
            "kind": "trend",
            "runs": [
                {name: run[name] for name in ("run_id", "began_at", "duration_ms", "status")} for run in timed
            ],
            "levels": {"p50": statistics[0]["p50_ms"], "p95": statistics[0]["p95_ms"]},
        },
        "steps": _by_name("times", firsts, reader.query("job_step_times", run_ids=first_ids)),
        "children": _by_name("times", firsts, reader.query("job_child_times", run_ids=first_ids)),
        "volumes": _by_name("volumes", firsts, reader.query("job_volumes", run_ids=first_ids)),
        "latest": latest,
        "meters": reader.query_by_ids("run_meters", [latest["run_id"]]),
        "events": reader.query(
            "log_search", run_ids=run_ids, levels=["warning", "error", "critical"], limit=10
        ),
        **outcomes_by_day(reader, max(since, until - 400 * DAY), until, job=job, project=chosen["project"]),
    }


def _by_name(kind: str, runs: Sequence[Row], rows: Rows) -> Context:
    """A series for each of the largest names. Times add up, so the other names share one."""
    totals: Counter[str] = Counter()
    for row in rows:
        totals[row["name"]] += row["value"]
    largest = dict(totals.most_common(MOST_SERIES))
    position = {run["run_id"]: index for index, run in enumerate(runs)}
    series: dict[str, list[float | None]] = {}
    for row in rows:
        if row["name"] in largest or kind == "times":
            name = row["name"] if row["name"] in largest else "(others)"
            values = series.setdefault(name, [None] * len(runs))
            values[position[row["run_id"]]] = (values[position[row["run_id"]]] or 0) + row["value"]
    points = [{"run_id": run["run_id"], "began_at": run["began_at"]} for run in runs]
    chart = {"kind": kind, "runs": points, "series": list(series.items())}
    return {"rows": rows, "chart": chart, "left_out": len(totals) - len(largest)}
