"""OpenLineage events. They have no ids and clients repeat them, so equal facts are one event."""

from collections.abc import Iterator
from typing import Any

from runmeter_schemas.events import Event, Outcome, RunHeader
from runmeter_schemas.fitting import clip
from runmeter_schemas.identity import content_number
from runmeter_schemas.limits import MAX_ID_BYTES, MAX_TS
from runmeter_sources.parsing import cells
from runmeter_sources.parsing.cells import BadRow, Row, safe_json, safe_name, safe_text, text, to_json
from runmeter_sources.parsing.hashed_text import hashed_text
from runmeter_sources.parsing.translation import Translation

# Between events of one instant, the later type wins.
EVENT_TYPES = ("OTHER", "START", "RUNNING", "COMPLETE", "ABORT", "FAIL")
_OUTCOMES: dict[str, Outcome] = {"COMPLETE": "success", "ABORT": "stopped", "FAIL": "failure"}
_STATISTICS = (
    ("inputs", "inputFacets", "inputStatistics", "read"),
    ("outputs", "outputFacets", "outputStatistics", "written"),
)


class OpenLineageEvents:
    def __init__(self, out: Translation) -> None:
        self.out = out
        self.timestamps = out.timestamps("openlineage")

    def __call__(self, row: Row) -> None:
        written = text(row.get("eventtime"))
        ts, zone = self.timestamps.read(written, "eventTime")
        if row.get("run") is None:
            if not (_dig(row, "job", "name") or _dig(row, "dataset", "name")):
                raise BadRow("the event has no run, job or dataset")
            return  # it describes a job or a dataset, and nothing ran
        kind = text(row.get("eventtype")).upper() or "OTHER"
        if kind not in EVENT_TYPES:
            raise BadRow(f"eventType must be one of {', '.join(EVENT_TYPES)}, not {kind[:50]!r}")
        header = _header(row, zone, self.out.is_import)
        order = ts * len(EVENT_TYPES) + EVENT_TYPES.index(kind)
        error = _dig(row, "run", "facets", "errorMessage")
        said, trace = text(_dig(error, "message")), text(_dig(error, "stackTrace"))
        message, hashed = (safe_text(said), hashed_text(said)) if said else (None, "")
        seq = content_number(kind, written, hashed)

        events = list(_meters(row, written, kind, ts, order))
        if message or kind == "FAIL":
            number = content_number("error", written, _error_line(hashed, hashed_text(trace)))
            line = clip(_error_line(message, safe_text(trace)))
            events.append(Event(number, ts, "log", "", "error", line, order=order))
        if kind == "START":
            nominal = _dig(row, "run", "facets", "nominalTime")
            slot = {
                key: cells.name(value)
                for key in ("nominalStartTime", "nominalEndTime")
                if (value := _dig(nominal, key))
            }
            number = content_number(kind, written, to_json(slot) if slot else "")
            events.append(Event(number, ts, "run_start", data=safe_json(slot) if slot else None, order=order))
        elif status := _OUTCOMES.get(kind):
            # Spark follows a failure with COMPLETE. A cleared Airflow run, though, really runs again.
            if kind == "FAIL" and text(_dig(row, "job", "facets", "jobType", "integration")) == "SPARK":
                order += MAX_TS * len(EVENT_TYPES)
            events.append(Event(seq, ts, "run_end", message=message, status=status, order=order))
        else:
            events.append(Event(seq, ts, "heartbeat"))
        self.out.add(header, events)


def _error_line(message: str | None, trace: str) -> str:
    return "\n".join(filter(None, (message or "The run failed", trace)))


def _dig(value: Any, *path: str) -> Any:
    """Any facet, and any part of one, may be absent or null."""
    for name in path:
        if not isinstance(value, dict):
            return None
        value = value.get(name)
    return value


def _run_id(value: Any, field: str) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str) or len(value.encode()) > MAX_ID_BYTES:
        raise BadRow(f"{field} must be a text of up to {MAX_ID_BYTES} bytes")
    return value or None


def _header(row: Row, zone: str | None, is_import: bool) -> RunHeader:
    if not (run_id := _run_id(_dig(row, "run", "runId"), "run.runId")):
        raise BadRow("run.runId is missing")
    if not (job := safe_name(_dig(row, "job", "name"))):
        raise BadRow("job.name is missing")
    facets = _dig(row, "run", "facets")
    parent = _dig(facets, "parent") or _dig(facets, "parentRun")
    root_id = _run_id(_dig(parent, "root", "run", "runId"), "the root's runId")
    parent_id = _run_id(_dig(parent, "run", "runId"), "the parent's runId") or root_id
    job_type = _dig(row, "job", "facets", "jobType")
    details: dict[str, Any] = {
        key: safe_name(value) for key in ("integration", "jobType") if (value := _dig(job_type, key))
    }
    if is_import:  # the watch never takes a run that was sent live for history
        details["imported"] = True
    application = _dig(facets, "spark_applicationDetails")
    return RunHeader(
        run_id,
        job,
        safe_name(_dig(row, "job", "namespace")) or None,
        source="openlineage",
        source_id=run_id,
        parent_id=parent_id if parent_id != run_id else None,
        root_id=root_id if root_id != run_id else None,
        host=safe_name(_dig(application, "driverHost")) or None,
        user=safe_name(_dig(application, "userName")) or None,
        timezone=zone,
        details=to_json(details) if details else None,
    )


def _meters(row: Row, written: str, kind: str, ts: int, order: int) -> Iterator[Event]:
    """A dataset's latest count replaces its earlier ones, unless each event covers a window of its own."""
    mode = _dig(row, "job", "facets", "jobType", "emissionPattern", "eventContentMode")
    window = written if mode == "COMPLETE_SNAPSHOT" else ""
    for side, group, facet, label in _STATISTICS:
        datasets = row.get(side)
        for dataset in datasets if isinstance(datasets, list) else ():
            statistics = _dig(dataset, group, facet) or _dig(dataset, "facets", facet)
            if (
                statistics
                and (rows := cells.count(_dig(statistics, "rowCount"), f"{facet}.rowCount")) is not None
            ):
                step = cells.name(dataset.get("name"))
                part = content_number(text(dataset.get("namespace")), window)
                seq = content_number(label, step, str(part), kind, written, str(rows))
                yield Event(seq, ts, "meter", step, part=part, label=label, count=rows, order=order)
