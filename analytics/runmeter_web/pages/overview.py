"""The morning's questions: what needs attention, what ran in the night, and whether the data is fresh."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta

from starlette.requests import Request

from runmeter_warehouse.connection import Row
from runmeter_warehouse.reading.listing import STATUSES
from runmeter_warehouse.reading.reader import Reader
from runmeter_warehouse.reading.relatives import ancestors_of, mark_resolved
from runmeter_web.drawing import Scale
from runmeter_web.pages.shared import Context, window_end

DAY = timedelta(days=1)
TREND = 20 * DAY
# The browser adds these up by its own days, and every zone is a whole number of them from UTC.
QUARTER_HOUR_S = 900


def show(request: Request, reader: Reader) -> Context:
    now = datetime.now(UTC)
    until = window_end(request, reader, DAY)
    since = until - DAY
    bars = reader.query("timeline", since=since, until=until)
    mark_resolved(reader, bars)
    night = reader.query("outcomes", since=since, until=until, interval_s=int(DAY.total_seconds()))
    return {
        "incidents": reader.query("open_incidents"),
        "freshness": reader.query("freshness"),
        "refused": reader.query("dead_letter_count", since=now - DAY)[0]["refused"],
        "since": since,
        "until": until,
        "is_current": until >= now,
        "later": until + DAY if until + DAY < now else None,
        "bars": bars,
        "lanes": _lanes(reader, bars),
        "scale": Scale(bars[0]["starts"], max(bar["ends"] for bar in bars)) if bars else None,
        "totals": {status: sum(row[status] for row in night) for status in STATUSES},
        **outcomes_by_day(reader, until - TREND, until),
    }


def outcomes_by_day(reader: Reader, since: datetime, until: datetime, **job: str | None) -> Context:
    """Whole days, in any zone: the chart leaves out the day in which its data begins."""
    since, until = _on_the_hour(since - DAY), _on_the_hour(until) + timedelta(hours=1, microseconds=-1)
    rows = reader.query("outcomes", since=since, until=until, interval_s=QUARTER_HOUR_S, **job)
    series = {status: [(row["time"], row[status]) for row in rows if row[status]] for status in STATUSES}
    return {
        "outcomes": rows,
        "outcomes_chart": {"kind": "outcomes", "since": since, "until": until, "series": series},
    }


def _lanes(reader: Reader, bars: list[Row]) -> list[tuple[int, list[Row]]]:
    """Each job's depth and bars. Jobs go in order of their first run, beneath the job that started it."""
    lanes = defaultdict(list)
    for bar in bars:
        lanes[bar["project"], bar["job"]].append(bar)
    rank = {job: number for number, job in enumerate(lanes)}
    above = ancestors_of(
        reader, reader.query_by_ids("runs_by_id", (lane[0]["run_id"] for lane in lanes.values()))
    )
    placed = []
    for lane in lanes.values():
        line = [*reversed(above.get(lane[0]["run_id"], [])), lane[0]]
        placed.append(([rank[job] for run in line if (job := (run["project"], run["job"])) in rank], lane))
    return [(len(path) - 1, lane) for path, lane in sorted(placed, key=lambda pair: pair[0])]


def _on_the_hour(moment: datetime) -> datetime:
    """So that a live page does not redraw a chart that has not changed."""
    return moment.replace(minute=0, second=0, microsecond=0)
