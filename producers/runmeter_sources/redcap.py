"""Rows of REDCap Custodian's `rcc_job_log`. A run may write several, and writes none when it starts."""

import re
from collections.abc import Iterator
from typing import Any

from runmeter_schemas.events import Event, Level, Outcome, RunHeader
from runmeter_schemas.fitting import clip, record_pieces
from runmeter_schemas.identity import content_id, content_number
from runmeter_schemas.limits import MAX_TEXT_BYTES
from runmeter_schemas.masking import mask
from runmeter_sources import cells
from runmeter_sources.cells import BadRow, Row, decode_text, safe_json, safe_name, safe_text, text, to_json
from runmeter_sources.clock import SECOND
from runmeter_sources.translation import Translation

CHANNEL = "rcc_job_log"
BARE_OBJECT = "summary"  # the name of a table that was logged without one
_LEVELS: dict[str, tuple[Level, Outcome | None]] = {
    "SUCCESS": ("info", "success"),
    "ERROR": ("error", "failure"),
    "DEBUG": ("debug", None),
}
_COUNT_NAME = re.compile(r"(?:^|\.)(?:inserts|updates|deletes|n|n_\w+|\w+_n|(?:\w+_)?(?:count|rows))$")
_FRACTION = re.compile(r"(?<=\d\d:\d\d:\d\d)\.\d+")


class RedcapRows:
    def __init__(self, out: Translation) -> None:
        self.out = out
        self.clock = out.clock("redcap")

    def __call__(self, row: Row) -> None:
        script, level_name = cells.required(row, "script_name"), cells.required(row, "level").upper()
        if level_name not in _LEVELS:
            raise BadRow(f"level must be SUCCESS, DEBUG or ERROR, not {level_name[:50]!r}")
        level, status = _LEVELS[level_name]
        seconds = _seconds(cells.required(row, "job_duration"))
        duration = cells.duration_us(seconds * 1000, "job_duration")
        start, zone = self.clock.read(row.get("scriptruntime"), "script_run_time")
        ts, _ = self.clock.read(row.get("logdate"), "log_date", start)
        project, instance = (text(row.get(key)).strip() for key in ("project", "instance"))
        written = text(row.get("jobsummarydata"))
        row_id = cells.integer(row.get("id"), "id")

        # A dump may keep microseconds that the table does not, and may lack the id.
        started, logged = (_FRACTION.sub("", text(row[key])) for key in ("scriptruntime", "logdate"))
        run_id = content_id("redcap", project, instance, script, started)
        seq = self.out.occurrences.number(
            "\n".join((run_id, logged, level_name, f"{seconds:.3f}", written)), ts
        )
        # Durations are cumulative, and finer than log_date.
        order = start // SECOND * SECOND + (duration or 0)

        summary = decode_text(written)
        stored = _as_stored(written, summary)
        columns: dict[str, Any] = {"id": row_id, "job_duration": seconds}
        message = stored
        if status == "failure" and isinstance(summary, dict) and "error_message" in summary:
            columns["job_summary_data"] = safe_text(stored)
            summary = _lone_text(summary["error_message"]) or summary["error_message"]
            summary = decode_text(summary) if isinstance(summary, str) else summary
            message = safe_json(summary) if isinstance(summary, dict | list) else text(summary)
        if len(stored.encode()) > MAX_TEXT_BYTES:
            columns["cut"] = True
        message = safe_text(message) if message is not stored else clip(stored)
        events = [
            Event(content_number("start", text(row["scriptruntime"])), start, "run_start"),
            Event(seq, ts, "log", "", level, message, label=CHANNEL, data=to_json(columns), order=order),
            *_unnest(summary, seq, ts, order),
        ]
        if status:
            is_data = isinstance(summary, dict | list) and status == "success"
            said = safe_text(_lone_text(summary) or ("" if is_data else message), 4000) or None
            events.append(Event(seq ^ 1, ts, "run_end", "", None, said, 0, status, duration, order=order))
        header = RunHeader(
            run_id,
            safe_name(script),
            safe_name(project) or None,
            safe_name(instance) or None,
            "redcap",
            timezone=zone,
        )
        self.out.add(header, events)


def _seconds(written: str) -> float:
    digits = re.sub(r"[\s'\u2019]", "", cells.figures(written))
    # Of a point and a comma, the later one marks the decimals.
    digits = (
        digits.replace(".", "").replace(",", ".")
        if digits.rfind(",") > digits.rfind(".")
        else digits.replace(",", "")
    )
    if not re.fullmatch(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d\d?)?", digits[:400]):
        raise BadRow(f"job_duration must be a number of seconds, not {written[:50]!r}")
    return float(digits[:400])


def _as_stored(written: str, summary: Any) -> str:
    """The summary as it was written, unless that shows a secret."""
    if not isinstance(summary, dict | list):
        return mask(written)
    masked = safe_json(summary)
    return written if masked == to_json(summary) else masked


def _lone_text(value: Any) -> str | None:
    """R writes a single string as an array of one."""
    return value[0] if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str) else None


def _unnest(summary: Any, row: int, ts: int, order: int) -> Iterator[Event]:
    """A record for each row of each table, and a meter for each table's length or stated count."""
    if not isinstance(summary, dict | list) or _lone_text(summary) is not None:
        return
    objects = dict(_objects(summary, "")) if isinstance(summary, dict) else {BARE_OBJECT: summary}
    for name, items in objects.items():
        label = safe_name(name) or BARE_OBJECT
        meter = content_number(str(row), "meter", name)
        is_count = len(items) == 1 and type(items[0]) is int and 0 <= items[0] < 2**63
        if is_count and _COUNT_NAME.search(name):
            if f"{name.removesuffix('_n')}_records" not in objects:
                yield Event(meter, ts, "meter", part=meter, label=label, count=items[0])
            continue
        if all(isinstance(item, dict) for item in items):
            yield Event(meter, ts, "meter", part=meter, label=label, count=len(items))
        for position, item in enumerate(items):
            order += 1
            seq = content_number(str(meter), str(position))
            pieces = record_pieces(safe_json(item if isinstance(item, dict) else {name: item}))
            if len(pieces) == 1:
                yield Event(seq, ts, "summary", label=label, data=pieces[0], order=order)
                continue
            for index, piece in enumerate(pieces):
                yield Event(
                    seq ^ index,
                    ts,
                    "summary",
                    part=seq,
                    label=label,
                    count=len(pieces),
                    data=piece,
                    order=index,
                )


def _objects(summary: dict[str, Any], prefix: str) -> Iterator[tuple[str, list[Any]]]:
    for name, value in summary.items():
        if isinstance(value, list):
            yield prefix + name, value
        elif isinstance(value, dict) and any(map(_is_table, value.values())):
            yield from _objects(value, f"{prefix}{name}.")
        elif value not in ({}, None):  # R's NULL
            yield prefix + name, [value]


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)
