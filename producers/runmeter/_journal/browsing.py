"""A journal as people read it, whether it is a file here or an outline from the server."""

import json
from collections.abc import Hashable, Iterator, Mapping
from datetime import datetime
from typing import Any

from msgspec import Raw, Struct, convert

from runmeter._journal.entries import Contents
from runmeter._journal.results import render
from runmeter_common.formatting import json_object
from runmeter_schemas.masking import mask, mask_json

_RENDERED_BYTES = 600  # which also bounds its depth
_SHOWN_CHARACTERS = 100

_STATES = {"start": "in flight", "finish": "finished", "reused": "reused", "error": "failed"}


class EntryView(Struct, gc=False):
    """An entry of either kind of journal, with what is shown of it."""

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


def from_file(contents: Contents) -> Iterator[EntryView]:
    header, records, entries = contents
    replays = f", a replay of {header.attempts[-1]}" if header.attempts else ""
    yield EntryView(1, header.ts, "begin", message=f"{header.job}{replays}")
    for entry in entries:
        view = EntryView(entry.n, entry.ts, entry.type, entry.step, entry.message, entry.traceback)
        view.call, view.result = entry.call or entry.n, entry.result
        if entry.task and not entry.halts:
            view.state = _STATES.get(entry.type)
        if entry.task.startswith("run "):
            view.step = f"{entry.step}/{entry.task}".removeprefix("/")
        if entry.type == "reused" and 0 < entry.record <= len(records):
            view.result = records[entry.record - 1].result
        yield view


def from_outline(row: Mapping[str, Any]) -> EntryView:
    """A row of the query `journal_entries`, whose `data` may be anything."""
    data, kind, step = json_object(row["data"]), row["type"], row["step"]
    view = EntryView(row["entry"], convert(row["ts"], datetime), kind, step or "", row["message"])
    view.traceback = str(data.get("traceback") or "") or None
    view.call, view.state = str(data.get("call") or view.entry), _STATES.get(kind) if step else None
    return view


def last_error(views: list[EntryView]) -> EntryView | None:
    return next((view for view in reversed(views) if view.type == "error"), None)


def state_at(views: list[EntryView], entry: int) -> list[EntryView]:
    """The latest view of each call once that entry was written, in the order that the calls began."""
    return list({view.call: view for view in views if view.state and view.entry <= entry}.values())
