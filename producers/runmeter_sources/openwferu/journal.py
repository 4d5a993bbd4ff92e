"""A `.journal` file as one run: each document is a journal entry, and some also start or end a step."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from runmeter_schemas.events import Event, Outcome, RunHeader
from runmeter_schemas.identity import content_id, content_number
from runmeter_schemas.limits import MAX_TEXT_BYTES
from runmeter_sources.openwferu.ruby_yaml import CLASS, load
from runmeter_sources.parsing import cells
from runmeter_sources.parsing.cells import BadRow, safe_json, safe_name, safe_text, text, to_json
from runmeter_sources.parsing.reader import LineReader, Stage
from runmeter_sources.parsing.translation import Translation

_FEI = re.compile(r"\( ?fei (\S+) \S+ \S+ (\S+) (\S+) (\S+) (\S+) ([^\s)]+)\)")
_DOCUMENT = re.compile(r"---(?: |$)")
_STEP_ENDS: dict[str, Outcome] = {"reply_to_parent": "success", "terminate": "success", "cancel": "stopped"}
_WITH_WORKITEM = ("apply", "reply", "reply_to_parent")
_ENGINE_WFID = "0"


class _Fei(NamedTuple):
    engine_version: str
    definition: str
    revision: str
    wfid: str
    name: str
    expression_id: str


class _Entry(NamedTuple):
    number: int
    seq: int
    kind: str
    ts: int
    fei: _Fei
    expression: dict[str, Any]
    arguments: list[Any]


class JournalReader(LineReader):
    def __init__(self, out: Translation) -> None:
        super().__init__(out)
        out.source = "openwferu"
        self.timestamps = out.timestamps("openwferu")
        self._entries: Counter[str] = Counter()  # by process, since journals may be given one after another
        self._process = ""
        self._participants: dict[tuple[str, str], str] = {}  # by wfid and expression id
        self._executions: dict[tuple[str, str], tuple[int, int]] = {}  # the latest part, and when it began

    def read(self, lines: list[str], stage: Stage) -> int:
        starts = [index for index, line in enumerate(lines) if _DOCUMENT.match(line)]
        used = len(lines)
        for start, end in zip(starts, [*starts[1:], used], strict=False):
            document = "".join(f"{line}\n" for line in lines[start:end] if not line.startswith("```"))
            # Nothing marks the end of a document, so the last one is read again if more of it comes.
            if end == len(lines) and stage is not Stage.END:
                if stage is Stage.QUIET:
                    self._preview(document)
                return start
            with self.out.row(f"line {self.line + start}", document):
                self._translate(document)
            self._entries[self._process] += 1
        return used

    def _preview(self, document: str) -> None:
        names, executions = dict(self._participants), dict(self._executions)
        with suppress(Exception):
            self._translate(document)
        self._participants, self._executions = names, executions

    def _translate(self, document: str) -> None:
        items = load(document)
        if not isinstance(items, list) or len(items) < 3 or not text(items[0]).startswith(":"):
            raise BadRow("an entry must be a sequence of its kind, its time and an expression")
        ts, zone = self.timestamps.read(
            re.sub(r" (?=[-+]\d\d:?\d\d$|Z$)", "", text(items[1])), "the entry's time"
        )
        expression = items[2] if isinstance(items[2], dict) else {}
        fei = _parse_fei(expression.get("fei") or items[2])
        if fei.wfid == _ENGINE_WFID:
            self._process = fei.wfid
            return
        kind = cells.name(items[0][1:]) or "entry"
        if kind in _WITH_WORKITEM and "fei" in expression and len(items) == 3:
            raise BadRow("the entry breaks off before its workitem")
        root = self._process = fei.wfid.partition(".")[0]
        number = self._entries[root] + 1
        entry = _Entry(
            number, content_number(str(number), kind, text(items[1])), kind, ts, fei, expression, items[3:]
        )
        is_root = fei.wfid == root  # a sub-process can have a definition of its own
        header = RunHeader(
            content_id("openwferu", root),
            safe_name(fei.definition) if is_root else None,
            source="openwferu",
            source_id=root[:200],
            version=safe_name(fei.revision) if is_root else None,
            timezone=zone,
        )
        self.out.add(header, list(self._events(entry)))

    def _events(self, entry: _Entry) -> Iterator[Event]:
        number, seq, kind, ts, fei = entry[:5]
        step = self._step_name(entry)
        error, trace = _error_text(entry.arguments) if kind == "error" else (None, None)
        data = _data(entry, trace)
        # An entry that was read half-written has the same identity, and less data.
        yield Event(
            seq,
            ts,
            "journal",
            step,
            None,
            error,
            number,
            label=safe_name(kind),
            data=data,
            order=len(data),
        )
        if number == 1:  # the launch itself is never written
            yield Event(seq ^ 1, ts, "run_start")
        is_paused = error is not None and error.startswith("OpenWFE::PausedError")
        if error:
            said = safe_text("\n".join(filter(None, (error, trace))))
            yield Event(seq ^ 2, ts, "log", step, "info" if is_paused else "error", said, order=number)
        status = "failure" if error and not is_paused else _STEP_ENDS.get(kind)
        key = fei.wfid, fei.expression_id
        if kind == "reply" and key in self._participants and fei.name != "environment":
            status = "success"
        if step and kind == "apply":
            self._executions[key] = number, ts
            yield Event(seq ^ 3, ts, "step_start", step, part=number, order=number)
        elif step and status:
            part, began = self._executions.setdefault(key, (number, 0))
            duration = ts - began if 0 < began <= ts else None
            yield Event(seq ^ 3, ts, "step_end", step, None, error, part, status, duration, order=number)
        # An error blocks the process until it is replayed, and then a later end overrules this one.
        is_top = "." not in fei.wfid and fei.expression_id == "0"
        if status == "failure" or (is_top and kind in ("terminate", "cancel")):
            yield Event(seq ^ 4, ts, "run_end", message=error, status=status, order=number)

    def _step_name(self, entry: _Entry) -> str:
        """A participant goes by its name, any other expression by its name and place in the definition."""
        fei = entry.fei
        key = fei.wfid, fei.expression_id
        branch = f"subprocess {fei.wfid.partition('.')[2]}" if "." in fei.wfid else ""
        if fei.name == "environment":
            return ""
        if fei.expression_id == "0" and fei.name != "participant":
            return safe_name(branch)
        if key not in self._participants and (name := _participant(entry)):
            self._participants[key] = name
        name = self._participants.get(key) or f"{fei.name} {fei.expression_id}"
        return safe_name(f"{branch}/{name}" if branch else name)


def _parse_fei(value: Any) -> _Fei:
    if found := _FEI.match(text(value.get("s") if isinstance(value, dict) else value)):
        return _Fei(*found.groups())
    raise BadRow("the entry has no flow expression id; a copy that has lost its indentation cannot be read")


def _workitem(entry: _Entry) -> dict[str, Any]:
    mappings = (item for item in entry.arguments if isinstance(item, dict))
    return next((item for item in mappings if "WorkItem" in text(item.get(CLASS))), {})


def _participant(entry: _Entry) -> str | None:
    fei = entry.fei
    saved = entry.arguments[0] if entry.kind == "update" and entry.arguments else entry.expression
    saved = saved if isinstance(saved, dict) else {}
    if fei.name != "participant":  # a participant's name can stand for the expression
        return fei.name if saved.get(CLASS) == "ParticipantExpression" else None
    raw = saved.get("raw_representation")
    for attributes in (saved.get("attributes"), raw[1] if isinstance(raw, list) and len(raw) > 1 else None):
        if isinstance(attributes, dict) and (name := attributes.get("ref") or attributes.get(":ref")):
            return text(name)
    answered_by = _workitem(entry).get("participant_name") if entry.kind == "reply" else None
    if name := saved.get("participant_name") or answered_by:
        return text(name)
    # Once a step has an event it keeps its name, known or not.
    return None if entry.kind in ("update", "remove") else f"participant {fei.expression_id}"


def _error_text(arguments: list[Any]) -> tuple[str, str | None]:
    """The class and message, and the backtrace. Older engines write fewer items."""
    error_class, written = (text(item) for item in [*arguments, None, None, None, None][2:4])
    message, _, trace = written.removeprefix("exception : ").strip().partition("\n")
    # Stored ends have the entry's number as their `order`, which leaves none between a half-written entry
    # and the whole one. Their messages decide, and the bracket sorts below any word.
    said = ": ".join(filter(None, (error_class, message))) or "(no error text)"
    return safe_text(said, 4000), safe_text(trace) or None


def _data(entry: _Entry, trace: str | None) -> str:
    fei = entry.fei
    data: dict[str, Any] = {
        "wfid": fei.wfid[:200],
        "expression": fei.name[:200],
        "expression_id": fei.expression_id[:200],
    }
    if trace:
        data["traceback"] = trace
    workitem = _workitem(entry).get("attributes")
    if workitem is None:
        return to_json(data)
    whole = safe_json({**data, "workitem": workitem})
    return whole if len(whole) < MAX_TEXT_BYTES else to_json({**data, "workitem": "[too large to keep]"})
