"""The INSERT statements of a MySQL or MariaDB dump. They are parsed, never run."""

import re

from runmeter_schemas.patterns import pattern_of
from runmeter_sources.parsing.cells import BadRow
from runmeter_sources.parsing.reader import MAX_RECORD_CHARS, TOO_LONG, Stage
from runmeter_sources.parsing.rows import RowTranslator
from runmeter_sources.parsing.source import Catalog
from runmeter_sources.parsing.translation import Translation

_NAME = r"([`\"\w.-]+)"
_STATEMENT = pattern_of(
    rf"^(?:(?:INSERT(?: IGNORE)?|REPLACE) INTO {_NAME}\s*(?:\(([^()]*)\))?\s*VALUES"
    rf"|CREATE TABLE (?:IF NOT EXISTS )?{_NAME} \(\n((?:[ \t].*\n)+)\))",
    re.IGNORECASE | re.MULTILINE,
)
_STRING = r"'(?:[^'\\]++|\\.|'')*+'"
_PLAIN = rf"[^'()]++|{_STRING}"
_TUPLE = pattern_of(rf"[\s,]*+(\((?:{_PLAIN}|\((?:{_PLAIN}|\((?:{_PLAIN})*+\))*+\))*+\))", re.DOTALL)
_VALUE = pattern_of(rf"({_STRING})|[^\s,)']+", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "0": "\0", "b": "\b", "Z": "\x1a"}
_ESCAPE = pattern_of(r"\\(.)|''", re.DOTALL)
_OPEN_TUPLE = pattern_of(r"[\s,]*(?:\(|\Z)")


def holds_known_rows(head: str, catalog: Catalog) -> bool:
    return "INTO " in head.upper() and any(map(catalog.identify, map(_columns, _STATEMENT.finditer(head))))


def _columns(statement: re.Match[str]) -> tuple[str, ...]:
    if statement[3]:
        return tuple(re.findall(r"^\s+[`\"](\w+)", statement[4], re.MULTILINE))
    return tuple(re.findall(r"\w+", statement[2] or ""))


class SqlDump:
    def __init__(self, out: Translation, catalog: Catalog) -> None:
        self.out = out
        self.rows = RowTranslator(out, catalog)
        self._tables: dict[str, tuple[str, ...]] = {}
        self._columns: tuple[str, ...] | None = None  # of the INSERT that is being read
        self._held = ""
        self._line = 1

    def feed(self, text: str, stage: Stage) -> None:
        text = self._held + text
        done = 0
        while found := (_STATEMENT.search if self._columns is None else _TUPLE.match)(
            text, done
        ) or self._leave_insert(text, done, stage):
            is_tuple = self._columns is not None
            line = self._line + text.count("\n", done, found.start(1) if is_tuple else found.start())
            self._line, done = self._line + text.count("\n", done, found.end()), found.end()
            if is_tuple:
                self._read_tuple(found[1], line)
            elif found[3]:
                self._tables[found[3]] = _columns(found)
            else:
                self._columns = _columns(found) or self._tables.get(found[1], ())
        self._held = text[done:]
        if len(self._held) > MAX_RECORD_CHARS:
            if self._columns and self.rows.catalog.identify(self._columns):
                self.out.refuse(f"line {self._line}", TOO_LONG, self._held)
            self._line += self._held.count("\n")
            self._held, self._columns = "", None

    def _leave_insert(self, text: str, done: int, stage: Stage) -> re.Match[str] | None:
        """The next statement, unless the rest of a row may be still to come."""
        if self._columns is None:
            return None
        if (opened := _OPEN_TUPLE.match(text, done)) and stage is not Stage.END:
            return None
        if opened and opened[0].endswith("(") and self.rows.catalog.identify(self._columns):
            line = self._line + opened[0].count("\n")
            self.out.refuse(f"line {line}", "the INSERT breaks off here", text[done:])
        self._columns = None
        return _STATEMENT.search(text, done)

    def _read_tuple(self, written: str, line: int) -> None:
        if not self._columns or not self.rows.catalog.identify(self._columns):
            return  # another table of the same database
        with self.out.row(f"line {line}", written):
            values = [_value(value) for value in _VALUE.finditer(written, 1)]
            if len(values) != len(self._columns):
                raise BadRow(f"the row has {len(values)} values for {len(self._columns)} columns")
            self.rows.translate_values(self._columns, values)


def _value(value: re.Match[str]) -> str | None:
    if value[1]:
        return _ESCAPE.sub(lambda escape: _ESCAPES.get(escape[1], escape[1] or "'"), value[1][1:-1])
    if "(" in value[0]:
        raise BadRow("the row holds an expression, where only values can be read")
    return None if value[0].upper() == "NULL" else value[0]
