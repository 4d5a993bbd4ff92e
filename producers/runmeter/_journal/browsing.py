"""A journal as people read it, whether it is a file here or an outline from the server."""

import json
from collections.abc import Hashable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

from msgspec import Raw, Struct

from runmeter._journal.entries import Contents
from runmeter._journal.results import render
from runmeter._recording.values import to_json
from runmeter_common.formatting import json_object
from runmeter_schemas.masking import mask, mask_json

_RENDERED_BYTES = 600  # which also bounds its depth
_SHOWN_CHARACTERS = 100

_STATES = {
    "start": "in flight",
    "finish": "finished",
    "reused": "reused",
    "error": "failed",
    # OpenWFEru's
    "apply": "in flight",
    "reply_to_parent": "finished",
    "terminate": "finished",
    "cancel": "stopped",
}


class Line(Struct, gc=False):
    entry: int
    ts: datetime
    type: str
    step: str = ""
    message: str | None = None
    traceback: str | None = None
    call: Hashable = None  # shared by the entries of one call
    state: str | None = None  # the call's, from this entry on
    result: Raw | None = None

    def preview(self) -> str:
        """The start of the result, masked, or else the message."""
        if not self.result:
            text = self.message or ""
        elif len(self.result) > _RENDERED_BYTES:
            text = mask(memoryview(self.result)[:_RENDERED_BYTES].tobytes().decode(errors="replace"))
        else:
            text = render(json.loads(self.masked_result or ""))
        return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"

    @property
    def masked_result(self) -> str | None:
        return mask_json(bytes(self.result).decode(errors="replace")) if self.result else None


def from_file(contents: Contents) -> Iterator[Line]:
    header, records, entries = contents
    replays = f", a replay of {header.attempts[-1]}" if header.attempts else ""
    yield Line(1, header.ts, "begin", message=f"{header.job}{replays}")
    for entry in entries:
        line = Line(entry.n, entry.ts, entry.type, entry.step, entry.message, entry.traceback)
        line.call, line.result = entry.call or entry.n, entry.result
        if entry.task and not entry.halts:
            line.state = _STATES.get(entry.type)
        if entry.task.startswith("run "):
            line.step = f"{entry.step}/{entry.task}".removeprefix("/")
        if entry.type == "reused" and 0 < entry.record <= len(records):
            line.result = records[entry.record - 1].result
        yield line


def from_outline(rows: Iterable[Mapping[str, Any]]) -> Iterator[Line]:
    """The rows of the query `journal_entries`, whose `data` may be anything."""
    for row in rows:
        data = json_object(row["data"])
        kind, step, message = row["type"], row["step"], row["message"]
        line = Line(row["entry"], datetime.fromisoformat(row["ts"]), kind, step or "", message)
        line.traceback = str(data.get("traceback") or "") or None
        line.call, line.state = str(data.get("call") or line.entry), _STATES.get(kind) if step else None
        if "wfid" in data:
            line.call = str(data["wfid"]), str(data.get("expression_id"))
            if step and kind == "reply" and data.get("expression") == "participant":
                line.state = "finished"
            if (message or "").startswith("OpenWFE::PausedError"):
                line.type, line.state = "held", line.state and "held"
            if line.state == "finished" and "workitem" in data:
                line.result = Raw(to_json(data["workitem"]).encode())
        yield line


def last_error(lines: list[Line]) -> Line | None:
    return next((line for line in reversed(lines) if line.type == "error"), None)


def state_at(lines: list[Line], entry: int) -> list[Line]:
    """The latest line of each call once that entry was written, in the order that the calls began."""
    return list({line.call: line for line in lines if line.state and line.entry <= entry}.values())
