"""Delimited rows under a header, as CSV writers, spreadsheets and database shells print them."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from runmeter_sources.parsing.cells import BadRow
from runmeter_sources.parsing.reader import HALF_WRITTEN, MAX_RECORD_CHARS, LineReader, Stage
from runmeter_sources.parsing.rows import RowTranslator
from runmeter_sources.parsing.source import Catalog, Dialect
from runmeter_sources.parsing.translation import Translation

SEPARATORS = ",;\t|"
_NO_ROW = re.compile(r"""[-=+.:|'",;\s]*$|--|#|```""")
_TIME = re.compile(r":\d\d")
TIME_CELL = re.compile(r"\d.{5,20}\d:\d\d.{0,20}|\d{5}\.\d+|\d{13}")
_SECONDS = re.compile(r"\d:\d\d:\d\d")
_UP_TO_SECONDS = re.compile(r"\d[\d/.-]{5,9}[ T]\d\d?:\d\d?(?::\d?)?")

_Cells = tuple[list[str], int]  # a record's cells, and the index of the line after it

csv.field_size_limit(MAX_RECORD_CHARS)


class Layout(NamedTuple):
    separator: str
    columns: tuple[str, ...] | None  # None for rows with no header
    dialect: Dialect
    boxed: bool = False  # each line starts and ends with the separator
    padded: bool = False  # spaces around a cell are not part of it
    pasted: bool = False  # MySQL Workbench's "# a, b" header and single quotes


def header_layout(line: str, catalog: Catalog) -> Layout | None:
    """The layout that a line announces, if it is the header of some tool's rows."""
    if len(line) > 4000:
        return None
    for separator in SEPARATORS:
        boxed = separator == "|" and line.startswith("|")
        names = (line.strip().strip("|") if boxed else line).split(separator)
        columns = tuple(name.strip("#'\" \t") for name in names)
        if len(columns) > 2 and (match := catalog.identify(columns)):
            padded = boxed or f"{separator} " in line
            return Layout(separator, columns, match.source.dialect, boxed, padded, line.startswith("#"))
    return None


def bare_layout(line: str, dialect: Dialect) -> Layout | None:
    """The layout of a row with no header, if it starts with a time and the dialect knows its columns."""
    for separator in SEPARATORS:
        row = [cell.strip("'\" ") for cell in line.split(separator)]
        if dialect.columns_for(row) and TIME_CELL.fullmatch(row[0]):
            return Layout(separator, None, dialect, False, f"{separator} " in line[:40], line.startswith("'"))
    return None


class _Incomplete(Exception):
    """The record goes on past the lines at hand."""


class Delimited(LineReader):
    def __init__(self, out: Translation, catalog: Catalog, layout: Layout | None = None) -> None:
        """Without a `layout`, lines are skipped until a header gives one."""
        super().__init__(out)
        self.rows = RowTranslator(out, catalog)
        self.layout = layout
        self._keys: list[str] = []
        self._free: list[int] = []
        self._width = 0  # of the previous row, as written

    def read(self, lines: list[str], stage: Stage) -> int:
        index = 0
        while index < len(lines):
            line = lines[index]
            try:
                if not _TIME.search(line) and (layout := header_layout(line, self.rows.catalog)):
                    self._begin_table(layout)
                elif self.layout and not self._is_prose(line, self.layout):
                    index = self._read_record(self.layout, lines, index, stage)
                    continue
            except _Incomplete:
                break
            except Exception as error:
                self.out.refuse_for(error, f"line {self.line + index}", line)
            index += 1
        return index

    def _begin_table(self, layout: Layout) -> None:
        self.layout, free_text = layout, layout.dialect.free_text
        if match := self.rows.catalog.identify(layout.columns or ()):
            self.out.source, self._keys = match.source.name, match.keys
        self._free = [index for index, key in enumerate(self._keys) if free_text and free_text.fullmatch(key)]

    @staticmethod
    def _is_prose(line: str, layout: Layout) -> bool:
        if layout.boxed and not line.startswith("|"):
            return True
        if layout.pasted and line.count(layout.separator) < 3 and not line.startswith("'"):
            return True
        return bool(_NO_ROW.match(line))

    def _read_record(self, layout: Layout, lines: list[str], start: int, stage: Stage) -> int:
        row, end = _quoted_cells(layout, lines, start, stage)
        columns = layout.columns or layout.dialect.columns_for([cell.strip() for cell in row])
        width_before, self._width = self._width, len(row)
        if columns and (len(row) != len(columns) or self._is_broken_off(layout, row, len(columns))):
            row, end = self._repair(layout, lines, start, stage, len(columns)) or (row, end)
        with self.out.row(f"line {self.line + start}", "\n".join(lines[start:end])):
            if self.ends_open and start == len(lines) - 1:
                lacks_cells = self._width < len(row) and self._width != width_before and not row[-1]
                if lacks_cells or _stops_short(layout, lines[-1], row):
                    raise BadRow(HALF_WRITTEN)
            if columns is None or len(row) != len(columns):
                expected = f"the header has {len(columns)}" if columns else layout.dialect.widths
                raise BadRow(f"the row has {len(row)} fields, where {expected}")
            nulls = layout.dialect.nulls
            kept = (
                cell if index in self._free and not layout.padded else cell.strip()
                for index, cell in enumerate(row)
            )
            self.rows.translate_values(columns, [None if cell in nulls else cell for cell in kept])
        return end

    def _is_broken_off(self, layout: Layout, row: list[str], width: int) -> bool:
        """Whether the row may stop at a line break inside a text that was not quoted."""
        if len(self._free) != 1:
            return len(row) < width and len(row) - 1 in self._free
        if len(row) < width:
            return len(row) > self._free[0]
        return layout.dialect.text_goes_on(row, self._keys)

    def _repair(
        self, layout: Layout, lines: list[str], start: int, stage: Stage, width: int
    ) -> _Cells | None:
        """Make sense of a record with too few or too many cells, where there is one way to."""
        row, end = _quoted_cells(layout, lines, start, stage)
        row = layout.dialect.with_lost_cells(row, self._keys)
        while self._is_broken_off(layout, row, width):
            text_end = end
            while text_end < len(lines) and layout.separator not in lines[text_end]:
                text_end += 1
            if text_end == len(lines):
                if stage is Stage.END:
                    break
                raise _Incomplete
            more, after = _quoted_cells(layout, lines, text_end, stage)
            if len(more) >= width or (len(more) > 3 and TIME_CELL.fullmatch(more[0])):
                break
            row[-1] = "\n".join([row[-1], *lines[end:text_end], more[0]])
            row += more[1:]
            end = after
        if len(row) > width and not any(row[width:]):
            row = row[:width]
        elif len(row) > width and len(self._free) == 1:
            first, last = self._free[0], self._free[0] + len(row) - width + 1
            row[first:last] = [layout.separator.join(row[first:last])]
        return (row, end) if len(row) == width else None


def _stops_short(layout: Layout, line: str, row: list[str]) -> bool:
    """Whether a last line that has all of its cells still shows that it is half-written."""
    if layout.boxed:
        return not line.rstrip().endswith("|") or layout.dialect.is_cut(row)
    quote = _quote_of(layout, line)
    in_quotes = any(cell.lstrip().startswith(quote) and cell.count(quote) == 1 for cell in row)
    in_time = _UP_TO_SECONDS.fullmatch(row[-1].strip()) and _SECONDS.search(line)
    return bool(in_time or in_quotes) or (layout.dialect.is_cut(row) and line[-1] != quote)


def _quote_of(layout: Layout, line: str) -> str:
    return "'" if layout.pasted and '"' not in line[:1] else '"'


def _quoted_cells(layout: Layout, lines: list[str], start: int, stage: Stage) -> _Cells:
    """The record at `start`. Quotes that do not pair up are text."""
    line = lines[start]
    quote = _quote_of(layout, line)
    if layout.boxed:
        return line.rstrip().removeprefix("|").removesuffix("|").split("|"), start + 1
    if quote in line:

        def following() -> Iterator[str]:
            for index in range(start, len(lines)):
                yield lines[index] + "\n"
            if stage is not Stage.END:
                raise _Incomplete

        reader = csv.reader(
            following(),
            delimiter=layout.separator,
            quotechar=quote,
            escapechar="\\" if quote == "'" else None,
            skipinitialspace=True,
            strict=True,
        )
        try:
            return next(reader), start + reader.line_num
        except csv.Error:
            return [_unquoted(cell, quote) for cell in line.split(layout.separator)], start + 1
    return line.split(layout.separator), start + 1


def _unquoted(cell: str, quote: str) -> str:
    bare = cell.strip()
    return bare[1:-1] if len(bare) > 1 and bare[0] == bare[-1] == quote else cell
