"""An execution-information folder: `execution.json` and `state.json` as one row, with the full log text.

Only the fields named here are read, so the project's metadata and its connections go no further.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from runmeter_schemas.events import Event, RunHeader
from runmeter_schemas.identity import content_number
from runmeter_sources.hop import model
from runmeter_sources.hop.text import NO_ERROR, LogEntry, log_events, parse_text
from runmeter_sources.parsing import cells
from runmeter_sources.parsing.cells import BadRow, Row, safe_json, safe_name, text
from runmeter_sources.parsing.timestamps import SECOND, TimestampParser
from runmeter_sources.parsing.translation import Translation
from runmeter_sources.parsing.zones import Zone

INLINE_TEXT_CHARS = 2000  # a longer text is cut here, and kept whole in a file beside state.json
_QUARTER_HOUR = 900 * SECOND


class HopExecutions:
    def __init__(self, out: Translation) -> None:
        self.out = out
        self.utc = TimestampParser(Zone("UTC", "as written"))

    def __call__(self, row: Row) -> None:
        kind = cells.required(row, "executionType").lower()
        if kind in ("pipeline", "workflow"):
            self._run(row, kind)
        elif kind in ("transform", "action"):
            header = RunHeader(model.run_id(cells.required(row, "parentId")), source="hop")
            self.out.add(header, list(self._step(row, kind)))
        else:
            raise BadRow(f"executionType must be Pipeline, Workflow, Transform or Action, not {kind[:50]!r}")

    def _time(self, row: Row, column: str) -> int | None:
        value = row.get(column.lower())
        return self.utc.read(value, column)[0] if value else None

    def _step(self, row: Row, kind: str) -> Iterator[Event]:
        channel, step = cells.required(row, "id"), cells.name(cells.required(row, "name"))
        start, end = self._time(row, "executionStartDate"), self._time(row, "executionEndDate")
        part = (
            (cells.count(row.get("copynr"), "copyNr") or 0)
            if kind == "transform"
            else content_number(channel)
        )
        if start:
            seq = content_number("start", channel, str(start))
            yield Event(seq, start, "step_start", step, part=part, alias=model.alias(channel), order=0)
        # An action's end is taken from its workflow's text.
        if end and kind == "transform":
            result = model.outcome(text(row.get("statusdescription")), row.get("failed") is True)
            yield Event(
                content_number("end", channel, str(start), str(end), result),
                end,
                "step_end",
                step,
                part=part,
                status=result,
                duration_us=model.span(start, end),
                alias=model.alias(channel),
                order=end + bool(start),
            )

    def _run(self, row: Row, kind: str) -> None:
        channel, name = cells.required(row, "id"), cells.required(row, "name")
        start, end = self._time(row, "executionStartDate"), self._time(row, "executionEndDate")
        updated = self._time(row, "updateTime") or end or start
        if updated is None:
            raise BadRow("executionStartDate and updateTime are empty")
        status, failed = text(row.get("statusdescription")), row.get("failed") is True
        end = end or (updated if model.has_ended(status) else None)
        lines, zone = self._lines(row, name, start, end or updated)
        logged, error = log_events(lines, name)
        from_text = [event for _, event in logged]
        if kind == "workflow":
            from_text += _action_ends(logged, name)
        events = list(_metrics(row.get("metrics"), updated, end, model.outcome(status, False) == "stopped"))

        told = [line.duration_us for line in lines if line.subject == name and line.duration_us is not None]
        if start is None and lines:
            start = end - told[-1] if end and told else lines[0].ts
        if start:
            parameters = safe_json(row["parametervalues"]) if row.get("parametervalues") else None
            parameters = parameters if len(parameters or "") < 100_000 else None
            events.append(Event(content_number("start", str(start)), start, "run_start", data=parameters))
        if end:
            result = model.outcome(status, failed)
            message, hashed = error if result == "failure" else NO_ERROR
            seq = content_number("end", str(start), str(updated), result, hashed)
            order = updated + ("executionstartdate" in row)
            duration = model.span(start, end)
            events.append(Event(seq, end, "run_end", "", None, message, 0, result, duration, order=order))
        else:
            events.append(Event(content_number("seen", str(updated)), updated, "heartbeat"))

        environment = _mapping(row.get("environmentdetails"))
        header = model.header(kind, channel, name, row.get("filename"), row.get("parentid"), None)
        host, user = (safe_name(environment.get(key)) or None for key in ("HostName", "JavaUser"))
        header = replace(header, host=host, user=user)
        # Only the text's times rest on a zone, so only they may be moved to another.
        self.out.add(replace(header, timezone=zone), from_text)
        self.out.add(header, events)

    def _lines(self, row: Row, name: str, start: int | None, last: int) -> tuple[list[LogEntry], str | None]:
        """The text is in local time and the dates are not, so together they give the offset."""
        log_text = text(row.get("loggingtext"))
        if len(log_text.encode("utf-16-le")) == 2 * INLINE_TEXT_CHARS and not log_text.endswith("\n"):
            log_text = log_text.rpartition("\n")[0]
        if not (as_utc := parse_text(log_text, self.utc, 0, name)):
            return [], None
        timestamps = self.out.timestamps("hop")
        difference = as_utc[0].ts - start if start and as_utc[0].opens_run else as_utc[-1].ts - last
        offset = round(difference / _QUARTER_HOUR) * _QUARTER_HOUR
        if abs(difference - offset) > 60 * SECOND or abs(offset) > 56 * _QUARTER_HOUR:
            return parse_text(log_text, timestamps, start or 0, name), timestamps.rules.key
        return [line._replace(ts=line.ts - offset) for line in as_utc], None


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _action_ends(logged: list[tuple[LogEntry, Event]], name: str) -> list[Event]:
    """Starts come from the actions' own folders, which carry the ids that their children name."""
    actions = model.Actions()
    events = (actions.read(line, event.seq) for line, event in logged if line.subject == name)
    return [event for event in events if event and event.kind == "step_end"]


def _metrics(components: Any, ts: int, end: int | None, stopped: bool) -> Iterator[Event]:
    for component in map(_mapping, components if isinstance(components, list) else ()):
        if not (step := cells.name(component.get("componentName"))):
            continue
        copy = cells.count(component.get("componentCopy"), "componentCopy") or 0
        metrics = _mapping(component.get("metrics"))
        totals = {label: cells.count(metrics.get(label.title()), label.title()) for label in model.COUNTERS}
        yield from model.meters(step, copy, totals, ts, str(ts))
        if end:  # the transform's own folder, if it is there, knows better
            result = model.outcome("Stopped" if stopped else "", bool(metrics.get("Errors")))
            seq = content_number("component", step, str(copy), str(end), result)
            yield Event(seq, end, "step_end", step, part=copy, status=result, order=1)
