"""Rows as JSON: one object, an array, JSON Lines, blocks run together, any of them inside a wrapper."""

import json
import re
from collections.abc import Iterator
from typing import Any

from runmeter_schemas.patterns import pattern_of
from runmeter_sources.parsing.cells import BadRow
from runmeter_sources.parsing.decoding import UNDECODED
from runmeter_sources.parsing.reader import MAX_RECORD_CHARS, TOO_LONG, Stage
from runmeter_sources.parsing.rows import RowTranslator
from runmeter_sources.parsing.source import Catalog
from runmeter_sources.parsing.translation import Translation, cause_of

MAX_WRAPPERS = 3
# Outside a value, brackets and commas only separate rows, so an array of any length is read piece by piece.
# A copy may have kept its Markdown fence.
_BETWEEN = pattern_of(r"(?:[\s,\[\]]++|```\w*+(?:\s|(?<=`)\Z))*+")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_DECODER = json.JSONDecoder()


def _rows_in(value: Any, catalog: Catalog, depth: int = 0) -> Iterator[Any]:
    """Unwrap `{"data": [...]}` and the like."""
    if depth <= 2 * MAX_WRAPPERS:
        if isinstance(value, list):
            for item in value:
                yield from _rows_in(item, catalog, depth + 1)
            return
        if isinstance(value, dict) and not catalog.identify(tuple(value)):
            inner = [item for item in value.values() if isinstance(item, dict | list)]
            if len(value) == len(inner) == 1 or (len(inner) == 1 and _is_rows(inner[0], catalog)):
                yield from _rows_in(inner[0], catalog, depth + 1)
                return
    yield value


def _is_rows(value: Any, catalog: Catalog) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and catalog.identify(tuple(first)) is not None


def translate_value(rows: RowTranslator, value: Any, place: str, *, listed: bool = False) -> None:
    """Translate or refuse each row in a value. `listed` numbers the rows even if there is only one."""
    found = list(_rows_in(value, rows.catalog))
    for number, row in enumerate(found, 1):
        item = f"item {number}" if listed or len(found) > 1 else ""
        with rows.out.row(", ".join(filter(None, (place, item))), row):
            if not isinstance(row, dict):
                raise BadRow("a row must be a JSON object")
            rows.translate(row)


def decode_at(text: str, start: int) -> tuple[Any, int]:
    """The value that starts at `start`, and where it ends. Raises ValueError or RecursionError."""
    # An error counts the lines before it, so a window keeps many bad rows from costing their square.
    window = 4096
    while True:
        piece = text[start : start + window]
        try:
            value, length = _DECODER.raw_decode(piece)
        except json.JSONDecodeError as error:
            if start + window >= len(text) or piece.find("\n", error.pos) >= 0:
                error.pos += start
                raise
        else:
            if length < window:  # or it may be a number that goes on
                break
        window *= 8
    end = start + length
    # Java cuts texts in the middle of a pair. Bytes that could not be decoded must stay, to be refused.
    if _SURROGATE.search(text, start, end) and not UNDECODED.search(text, start, end):
        value = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value, end


class JsonValues:
    def __init__(self, out: Translation, catalog: Catalog) -> None:
        self.out = out
        self.rows = RowTranslator(out, catalog)
        self._held = ""
        self._line = 1
        self._is_skipping = False  # the rest of a value that is too long

    def feed(self, text: str, stage: Stage) -> None:
        text = self._held + text
        if self._is_skipping:
            # Up to the next line that starts an object, or to the last character, which may be its line end.
            start = text.find("\n{")
            self._line += text.count("\n", 0, start)
            text = self._held = text[start:]
            if start < 0:
                return
            self._is_skipping = False
        done = 0
        end: int | None
        while (start := _BETWEEN.match(text, done).end()) < len(text):  # type: ignore[union-attr]
            line = self._line + text.count("\n", done, start)
            try:
                value, end = decode_at(text, start)
            except Exception as error:
                if (end := _end_of_damage(text, start, error, stage)) is None:
                    break
                self.out.refuse(f"line {line}", _reason(error), text[start:end].rstrip())
            else:
                translate_value(self.rows, value, f"line {line}")
            self._line, done = line + text.count("\n", start, end), end
        self._held = text[done:]
        if len(self._held) > MAX_RECORD_CHARS:
            blank = _BETWEEN.match(self._held).end()  # type: ignore[union-attr]
            line = self._line + self._held.count("\n", 0, blank)
            self.out.refuse(f"line {line}", TOO_LONG, self._held[blank:])
            self._line += self._held.count("\n", 0, -1)
            self._held, self._is_skipping = self._held[-1], True


def _end_of_damage(text: str, start: int, error: Exception, stage: Stage) -> int | None:
    """Where the next row starts, or None if the rest of this one may be still to come."""
    failed_at = error.pos if isinstance(error, json.JSONDecodeError) else start
    if stage is not Stage.END and text.find("\n", failed_at) < 0:
        return None
    indent = len(text[max(0, start - 8) : start].rpartition("\n")[2])
    if following := re.compile(rf"\n(?=[ \t\[]{{0,{indent}}}\{{)").search(text, start):
        return following.end()
    return len(text) if stage is Stage.END else None


def _reason(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "the JSON is nested too deeply"
    if isinstance(error, ValueError):
        return f"not valid JSON: {error.msg if isinstance(error, json.JSONDecodeError) else error}"
    return cause_of(error)
