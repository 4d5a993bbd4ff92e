"""Runs, meters, durations and log lines in words, the same in the terminal, in alerts and on the pages."""

import csv
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, TextIO

import msgspec

from runmeter_schemas.levels import LEVELS

STATUS_ICONS = {"success": "✓", "failure": "✗", "stopped": "■", "running": "▶", "lost": "?", "reused": "↺"}

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_RANDOM_ID = re.compile(r"[0-9a-f]{16,}|[0-9a-f]{8}-[0-9a-f]{4}-(?P<version>[0-9a-f])[0-9a-f-]{21}")


def short_id(run_id: str) -> str:
    """As much of an id as is likely to tell it from the others. A version 7 UUID starts with its time."""
    if not (match := _RANDOM_ID.fullmatch(run_id)) or run_id.isdecimal():
        return run_id
    return run_id[: 23 if match["version"] == "7" else 8]


def outcome(run: Mapping[str, Any]) -> str:
    note = " (resolved)" if run.get("resolved_by") else " (replay)" if run.get("replay_of") else ""
    return f"{run['status']}{note}"


def completeness(run: Mapping[str, Any]) -> str:
    received, expected = run["events_received"], run["events_expected"]
    text = f"{received:,} events" if expected is None else f"{received:,} of {expected:,} events"
    return text + (f", {run['events_dropped']:,} dropped by the job" if run["events_dropped"] else "")


def dead_letters_text(summary: Mapping[str, Any]) -> str:
    """A row of the query `dead_letter_summary`. Empty if there are none."""
    if not (total := summary["total"]):
        return ""
    count = "1 dead letter" if total == 1 else f"{total:,} dead letters"
    causes = "; ".join(f"{reason} ({origin})" for origin, reason in summary["newest"])
    return f"{count}, which `runmeter dead-letters` lists. Newest: {causes}"


def percent(ratio: float | None) -> str:
    """Never rounded to none or all when it is not."""
    if ratio is None:
        return ""
    if 0 < ratio < 0.001 or 0.999 < ratio < 1:
        return "<0.1%" if ratio < 0.5 else ">99.9%"
    return f"{100 * ratio:,.1f}".removesuffix(".0") + "%"


def share_text(meter: Mapping[str, Any]) -> str:
    if meter["ratio"] is None:
        return ""
    return f"{percent(meter['ratio'])} of {meter['reference_label'] or format(meter['reference'], ',')}"


def meter_text(meter: Mapping[str, Any]) -> str:
    notes = ", ".join(filter(None, [share_text(meter), meter["band"]]))
    return f"{meter['label']} {meter['count']:,}" + (f" ({notes})" if notes else "")


def signed_duration(milliseconds: float | None) -> str:
    if not milliseconds:
        return ""
    return ("+" if milliseconds > 0 else "-") + duration_text(abs(milliseconds))


def span_of(text: str) -> timedelta | None:
    """A duration such as 45s, 1h30m, 7d or 2w, up to a century. None if the text is no duration."""
    if not re.fullmatch(r"(\s*\d{1,7}\s*[smhdw])+\s*", text := text.lower()):
        return None
    seconds = sum(int(amount) * _SECONDS[unit] for amount, unit in re.findall(r"(\d+)\s*([smhdw])", text))
    return timedelta(seconds=min(seconds, 36_500 * _SECONDS["d"]))


def one_line(text: str | None, width: int = 100) -> str:
    line = " ".join((text or "").split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def write_csv(rows: Sequence[Mapping[str, Any]], file: TextIO) -> None:
    """No cell, and no heading, is one that a spreadsheet would run as a formula."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.writer(file)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, dict | list | tuple):
        return msgspec.json.encode(value).decode()
    return f"'{value}" if isinstance(value, str) and re.match(r"[\t\r]|\s*[=+@-]", value) else value


def levels_from(least: str | None) -> list[str]:
    return list(LEVELS[LEVELS.index(least) :]) if least else []


def json_object(text: str | None) -> dict[str, Any]:
    """The object that a `data` column holds. Anything else is given as its one `value`."""
    try:
        value = msgspec.json.decode(text or "{}")
    except (msgspec.DecodeError, RecursionError):
        value = text
    return value if isinstance(value, dict) else {"value": value}


def traceback_of(data: str | None) -> str:
    return str(json_object(data).get("traceback") or "").rstrip()


def duration_text(milliseconds: float | None) -> str:
    if milliseconds is None:
        return ""
    if milliseconds < 1000:
        return f"{milliseconds:.0f} ms"
    if milliseconds < 59_950:
        return f"{milliseconds / 1000:.1f} s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min {seconds:02} s"
