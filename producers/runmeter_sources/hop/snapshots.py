"""Rows of the Pipeline Logging and Workflow Logging transforms. Each is a snapshot of the whole run."""

from collections.abc import Iterator
from typing import NamedTuple

from runmeter_schemas.events import Event, Outcome
from runmeter_schemas.identity import content_number
from runmeter_sources.hop import model
from runmeter_sources.hop.text import NO_ERROR, log_events, parse_text
from runmeter_sources.parsing import cells
from runmeter_sources.parsing.cells import Row, text
from runmeter_sources.parsing.translation import Translation

# A stopped pipeline's last row says "Finished", so rows are ranked by what they know and not by time.
_RANKS: dict[tuple[Outcome, bool], int] = {
    ("success", True): 1,
    ("stopped", False): 2,
    ("stopped", True): 3,
    ("failure", False): 4,
    ("failure", True): 5,
}
_COUNTERS = [(label, f"transformlines{label}", f"transformLines{label.title()}") for label in model.COUNTERS]


class _Snapshot(NamedTuple):
    written: str  # loggingDate
    ts: int
    start: int | None
    is_last: bool


class HopSnapshots:
    def __init__(self, out: Translation) -> None:
        self.out = out
        self.timestamps = out.timestamps("hop")
        # Every row of a snapshot repeats the whole log text.
        self._last_text: tuple[str, str] | None = None
        self._last_error = NO_ERROR

    def __call__(self, row: Row) -> None:
        kind = "pipeline" if "pipelinelogchannelid" in row else "workflow"
        channel = cells.required(row, f"{kind}LogChannelId")
        name = cells.required(row, f"{kind}Name")
        status = text(row.get(f"{kind}statusdescription")).strip()
        phase = text(row.get("loggingphase")).strip().lower()
        start = self._time(row, f"{kind}Start", 0)
        written = cells.required(row, "loggingDate")
        ts, zone = self.timestamps.read(written, "loggingDate", start or 0)
        snapshot = _Snapshot(written, ts, start, phase == "end" or model.has_ended(status))
        end = self._time(row, f"{kind}End", start or 0) or ts
        errors = cells.count(row.get(f"{kind}errorcount"), f"{kind}ErrorCount")

        events = list(self._transform(row, snapshot) if kind == "pipeline" else self._action(row, snapshot))
        log_text = text(
            row.get(f"{kind}logging") or row.get("transformloggingtext") or row.get("actionloggingtext")
        )
        events += self._log(channel, name, log_text, start or 0)
        if start is not None:
            events.append(Event(content_number("start", text(row[f"{kind}start"])), start, "run_start"))
        else:
            events.append(Event(content_number("seen", written), ts, "heartbeat"))
        if snapshot.is_last or phase == "stop":
            result = model.outcome(status, bool(errors))
            if result == "success" and (
                phase == "stop" or any(event.status == "stopped" for event in events)
            ):
                result = "stopped"
            error = self._last_error if result == "failure" else NO_ERROR
            ended = Event(
                content_number("end", written, phase, result, error.hashed),
                end,
                "run_end",
                status=result,
                duration_us=model.span(start, end),
                message=error.message,
                order=2 * _RANKS[result, snapshot.is_last] + bool(error.message),
            )
            events.append(ended)

        parent = row.get("parentlogchannelid") or row.get(f"{kind}parentlogchannelid")
        header = model.header(kind, channel, name, row.get(f"{kind}filename"), parent, zone)
        self.out.add(header, events)
        self._last_text = channel, log_text

    def _time(self, row: Row, column: str, after: int) -> int | None:
        value = row.get(column.lower())
        return self.timestamps.read(value, column, after)[0] if value else None

    def _log(self, channel: str, name: str, log_text: str, start: int) -> list[Event]:
        if self._last_text == (channel, log_text):
            return []
        self._last_text = None  # until the row is accepted
        logged, self._last_error = log_events(parse_text(log_text, self.timestamps, start, name), name)
        return [event for _, event in logged]

    def _transform(self, row: Row, snapshot: _Snapshot) -> Iterator[Event]:
        if not (step := cells.name(row.get("transformname"))):
            return
        copy = cells.count(row.get("transformcopynr"), "transformCopyNr") or 0
        alias = model.alias(text(row.get("transformlogchannelid")))
        totals = {label: cells.count(row.get(key), column) for label, key, column in _COUNTERS}
        yield from model.meters(step, copy, totals, snapshot.ts, snapshot.written)
        if start := self._time(row, "transformStart", snapshot.start or 0):
            seq = content_number("start", step, str(copy), text(row["transformstart"]))
            yield Event(seq, start, "step_start", step, part=copy, alias=alias, order=0)
        end = self._time(row, "transformEnd", start or snapshot.start or 0)
        if end or snapshot.is_last:
            failed = bool(cells.count(row.get("transformerrors"), "transformErrors"))
            milliseconds = cells.integer(row.get("transformduration"), "transformDuration")
            result = model.outcome(text(row.get("transformstatusdescription")), failed)
            never_ran = "transformstart" in row and not start and not end
            yield Event(
                content_number("end", step, str(copy), snapshot.written, result),
                end or snapshot.ts,
                "step_end",
                step,
                part=copy,
                status="stopped" if never_ran and not failed and _init_failed(row) else result,
                duration_us=cells.duration_us(milliseconds, "transformDuration")
                if milliseconds is not None
                else model.span(start, end or snapshot.ts),
                alias=alias,
                order=snapshot.ts,
            )

    def _action(self, row: Row, snapshot: _Snapshot) -> Iterator[Event]:
        if not (step := cells.name(row.get("actionname"))):
            return
        channel = text(row.get("actionlogchannelid"))
        duration = cells.duration_us(
            cells.integer(row.get("actionduration"), "actionDuration"), "actionDuration"
        )
        end = self._time(row, "actionLogDate", (snapshot.start or 0) + (duration or 0))
        errors = cells.count(row.get("actionerrors"), "actionErrors")
        is_false = cells.flag(row.get("actionresult"), "actionResult") is False
        # An action that is visited again in a loop can keep its channel.
        part = content_number(step, channel, text(row.get("actionlogdate")), text(row.get("actionnr")))
        if end and duration is not None:
            yield Event(part ^ 1, end - duration, "step_start", step, part=part, order=end - duration)
        yield Event(
            part if end else content_number(str(part), snapshot.written),
            end or snapshot.ts,
            "step_end",
            step,
            part=part,
            # A check such as "File exists" answers false without having failed.
            status="failure" if errors or (is_false and errors is None) else "success",
            message="result: false" if is_false else None,
            duration_us=duration,
            alias=model.alias(channel),
            order=(end or snapshot.ts) + 1,
        )


def _init_failed(row: Row) -> bool:
    return bool(cells.count(row.get("pipelineerrorcount"), "pipelineErrorCount"))
