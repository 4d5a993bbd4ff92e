"""Rows of REDCap Custodian's `rcc_job_log`. A run may write several, and writes none when it starts."""

import re
from typing import Any

from runmeter_schemas.events import Event, Level, Outcome, RunHeader
from runmeter_schemas.fitting import record_pieces
from runmeter_schemas.identity import content_id, content_number
from runmeter_schemas.limits import MAX_TEXT_BYTES
from runmeter_schemas.masking import mask_record
from runmeter_sources.parsing import cells
from runmeter_sources.parsing.cells import (
    BadRow,
    Row,
    decode_text,
    safe_json,
    safe_name,
    safe_text,
    text,
    to_json,
)
from runmeter_sources.parsing.timestamps import SECOND
from runmeter_sources.parsing.translation import Translation

CHANNEL = "rcc_job_log"
BARE_OBJECT = "summary"  # the name of a table that was logged without one
_BRIEF_BYTES = 4000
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
        self.timestamps = out.timestamps("redcap")

    def __call__(self, row: Row) -> None:
        script, level_name = cells.required(row, "script_name"), cells.required(row, "level").upper()
        if level_name not in _LEVELS:
            raise BadRow(f"level must be SUCCESS, DEBUG or ERROR, not {level_name[:50]!r}")
        level, status = _LEVELS[level_name]
        seconds = _seconds(cells.required(row, "job_duration"))
        duration = cells.duration_us(seconds * 1000, "job_duration")
        start, zone = self.timestamps.read(row.get("scriptruntime"), "script_run_time")
        ts, _ = self.timestamps.read(row.get("logdate"), "log_date", start)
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

        columns: dict[str, Any] = {"id": row_id, "job_duration": seconds}
        summary = whole = decode_text(written)
        is_wrapped = status == "failure" and isinstance(whole, dict) and "error_message" in whole
        if is_wrapped:
            summary = _lone_text(whole["error_message"]) or whole["error_message"]
            summary = decode_text(summary) if isinstance(summary, str) else summary
        tables = _Tables(seq, ts, order)
        if isinstance(summary, dict | list) and _lone_text(summary) is None:
            # The records are stored once, where erasure and retention reach them.
            outline = tables.unnest(summary)
            message = safe_text(tables.description, _BRIEF_BYTES)
            said = message if status == "failure" else ""
            columns |= (
                {"outline": outline} if len(to_json(outline).encode()) < MAX_TEXT_BYTES else {"cut": True}
            )
            if is_wrapped:
                beside = {key: value for key, value in whole.items() if key != "error_message"}
                columns["beside_error"] = safe_text(to_json(beside))
        else:
            message = safe_text(text(summary) if is_wrapped else written)
            said = safe_text(_lone_text(summary) or message, _BRIEF_BYTES)
            if is_wrapped:
                columns["job_summary_data"] = safe_text(written)
        events = [
            Event(content_number("start", text(row["scriptruntime"])), start, "run_start"),
            Event(seq, ts, "log", "", level, message, label=CHANNEL, data=safe_json(columns), order=order),
            *tables.events,
        ]
        if status:
            events.append(
                Event(seq ^ 1, ts, "run_end", "", None, said or None, 0, status, duration, order=order)
            )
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
    digits = re.sub(r"[\s'\u2019]", "", cells.normalize_digits(written))
    # Of a point and a comma, the later one marks the decimals.
    digits = (
        digits.replace(".", "").replace(",", ".")
        if digits.rfind(",") > digits.rfind(".")
        else digits.replace(",", "")
    )
    if not re.fullmatch(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d\d?)?", digits[:400]):
        raise BadRow(f"job_duration must be a number of seconds, not {written[:50]!r}")
    return float(digits[:400])


def _lone_text(value: Any) -> str | None:
    """R writes a single string as an array of one."""
    return value[0] if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str) else None


class _Tables:
    """A row's summary as events: a record for each row of each table, and a meter for each length or count.

    Its outline is the summary with a slot in the place of each table (`"#12"`) or other value (`"=12"`).
    The `rcc_job_log` view fills a slot with the records that have its number as their `code`.
    """

    def __init__(self, row: int, ts: int, order: int) -> None:
        self.row, self.ts, self.order = row, ts, order
        self.events: list[Event] = []
        self._sizes: list[str] = []

    @property
    def description(self) -> str:
        return ", ".join(self._sizes) or "no records"

    def unnest(self, summary: dict[str, Any] | list[Any]) -> Any:
        """Returns the outline."""
        if isinstance(summary, list):
            return [self._slot(BARE_OBJECT, summary, False)]
        return self._members(summary, "")

    def _members(self, summary: dict[str, Any], prefix: str) -> dict[str, Any]:
        outline = {}
        for key, value in summary.items():
            if value in ({}, None):  # R's NULL
                outline[key] = value
            elif isinstance(value, dict) and any(map(_is_table, value.values())):
                outline[key] = self._members(value, f"{prefix}{key}.")
            else:
                has_table = summary.get(f"{key.removesuffix('_n')}_records") not in ({}, None)
                slot = self._slot(prefix + key, value if isinstance(value, list) else [value], has_table)
                outline[key] = [slot] if isinstance(value, list) else slot
        return outline

    def _slot(self, name: str, items: list[Any], has_table: bool) -> str | int:
        """A count stands for itself, and is no meter if it `has_table` of its own."""
        label = safe_name(name) or BARE_OBJECT
        meter = content_number(str(self.row), "meter", name)
        if len(items) == 1 and type(items[0]) is int and 0 <= items[0] < 2**63 and _COUNT_NAME.search(name):
            if not has_table:
                self.events.append(Event(meter, self.ts, "meter", part=meter, label=label, count=items[0]))
                self._sizes.append(f"{label} {items[0]:,}")
            return items[0]
        if all(isinstance(item, dict) for item in items):
            self.events.append(Event(meter, self.ts, "meter", part=meter, label=label, count=len(items)))
        self._sizes.append(f"{label} ({len(items):,} {'record' if len(items) == 1 else 'records'})")
        records = [to_json(item if isinstance(item, dict) else {name: item}) for item in items]
        table = f"[{','.join(records)}]"
        if mask_record(table, label) != table:  # one look at a table is quicker than one at each record
            records = [mask_record(record, label) for record in records]
        for position, record in enumerate(records):
            self._add_record(content_number(str(meter), str(position)), label, meter, record_pieces(record))
        return f"{'#' if _is_table(items) else '='}{meter}"

    def _add_record(self, seq: int, label: str, slot: int, pieces: list[str]) -> None:
        for index, piece in enumerate(pieces):
            self.order += 1
            event = Event(
                seq ^ index, self.ts, "summary", label=label, code=slot, data=piece, order=self.order
            )
            if len(pieces) > 1:
                event.part, event.count = seq, len(pieces)
            self.events.append(event)


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)
