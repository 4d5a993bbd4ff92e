"""Talend's built-in files and console output, which have no header and quote nothing."""

import re

from runmeter_sources.parsing.cells import BadRow
from runmeter_sources.parsing.reader import HALF_WRITTEN, MAX_RECORD_CHARS, LineReader, Stage
from runmeter_sources.parsing.translation import Translation
from runmeter_sources.talend.rows import LOGS, METER, STATS, TalendRows, columns_for, lacks_duration

_MOMENT = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[ T]\d\d?:\d\d[^;|]{0,24}"
_ROW_START = re.compile(rf"(\[\w+\] )?(moment: )?{_MOMENT}([;|])[^\s;|\"][^;|]*\3")
# What a spreadsheet or a person adds: blank rows, comments, a header, a title padded with empty cells.
_DECORATION = re.compile(r"[;\s]*$|#|```|sep=|moment;pid;|[^;]*;{11,}$", re.IGNORECASE)
_PADDING = re.compile(r"(;-?\d{1,10});+$")
_CELL_NAME = re.compile(rf"(^|\|)(?:{'|'.join({*STATS, *METER, *LOGS})}):(?: |$)")


def separator_of(line: str) -> str | None:
    """`;` for a row of a built-in file, `|` for one on the console, None for any other line."""
    start = _ROW_START.match(line)
    return start[3] if start and line.count(start[3]) >= 10 else None


def _undecorated(line: str) -> str:
    """A hand-placed tLogRow may print its own name, and each column's."""
    if line.startswith("[") and (start := _ROW_START.match(line)):
        line = line[len(start[1]) :]
    return _CELL_NAME.sub(r"\1", line) if line.startswith("moment: ") else line.replace("|code: ", "|")


class TalendLines(LineReader):
    def __init__(self, out: Translation, separator: str) -> None:
        super().__init__(out)
        out.source = "talend"
        self.separator = separator
        self.on_console = separator == "|"
        self.rows = TalendRows(out, is_own_log=True)
        self._ends_log = re.compile(rf"[{separator}](?:-?\d+;*)? *$").search
        self._log: list[str] = []  # the lines of a log row, whose message may still go on
        self._log_line = 0
        self._log_cells: list[str] = []  # of its first line

    def read(self, lines: list[str], stage: Stage) -> int:
        separator, stats, meter, log = self.separator, self.rows.stats, self.rows.meter, self._log
        plain = 0
        is_cut = self.ends_open and lacks_duration(_undecorated(lines[-1]).split(separator))
        whole = lines[:-1] if is_cut else lines
        others = enumerate(map(_undecorated, whole)) if self.on_console else self.rows.sift(whole)
        for index, line in others:
            row = line.split(separator)
            width = len(row)
            if log:
                # Other output may follow a row on the console, so there the first code ends it.
                if not (self._starts_row(line, row) or (self.on_console and self._is_closed(len(log) - 1))):
                    log.append(line)
                    continue
                self._close_log()
            try:
                if width == 14 and not row[7].isdigit() and not self.on_console:
                    stats(row)
                elif width == 15 and row[12].isdigit() and not row[7].isdigit() and not self.on_console:
                    meter(row)
                elif width >= 11 and row[7].isdigit() and (not self.on_console or _ROW_START.match(line)):
                    log.append(line)
                    self._log_line, self._log_cells = self.line + index, row
                    continue
                elif not self._read_irregular(line, row):
                    continue
                plain += 1
            except Exception as error:
                if not _DECORATION.match(line):
                    self.out.refuse_for(error, f"line {self.line + index}", line)
        self.out.accepted += plain
        is_over = stage is Stage.END or sum(map(len, log)) > MAX_RECORD_CHARS
        if log and (is_over or (stage is Stage.QUIET and self._is_closed(len(log) - 1))):
            self._close_log()
        if is_cut:
            self.out.refuse(f"line {self.line + len(whole)}", HALF_WRITTEN, lines[-1])
        return len(lines)

    def _starts_row(self, line: str, row: list[str]) -> bool:
        return (len(row) >= 12 and (row[7].isdigit() or row[4].isdigit())) or bool(_ROW_START.match(line))

    def _is_closed(self, index: int) -> bool:
        """Whether this line of the log row ends with a code."""
        line = self._log[index]
        has_room = line.strip(self.separator) if index else line.count(self.separator) > 10
        return bool(has_room and self._ends_log(line))

    def _read_irregular(self, line: str, row: list[str]) -> bool:
        """Translate a row with separators inside its texts. False for a line that is no row at all."""
        if self.on_console and not _ROW_START.match(line):
            return False
        columns, join = columns_for(row), self.separator.join
        if columns is STATS:
            row = row[:14] if not any(row[14:]) else [*row[:12], join(row[12:-1]), row[-1]]
            self.rows.stats(row)
        elif columns is METER and row[12].isdigit() and not any(row[15:]):
            self.rows.meter(row[:15])
        elif columns is METER and self.on_console:
            self.rows.meter([*row[:14], join(row[14:])])
        elif columns is METER:
            self.rows.meter([*row[:11], join(row[11:-3]), *row[-3:]])
        elif columns is LOGS:
            self.rows.log(row)
        else:
            raise BadRow(_wrong_width(row))
        return True

    def _close_log(self) -> None:
        """The message runs to the last line that ends with a code."""
        log, separator, row = self._log, self.separator, self._log_cells
        last = 0
        if len(log) > 1:
            last = next(filter(self._is_closed, reversed(range(len(log)))), len(log) - 1)
        try:
            if last or len(row) != len(LOGS) or not row[-1]:
                row = _log_cells("\n".join(log[: last + 1]), separator)
            self.rows.log(row)
            self.out.accepted += 1
        except Exception as error:
            self.out.refuse_for(error, f"line {self._log_line}", "\n".join(log[: last + 1]))
        if len(log) > last + 1:
            for number, line in enumerate(log[last + 1 :], self._log_line + last + 1):
                if not _DECORATION.match(line):
                    self.out.refuse(f"line {number}", _wrong_width(line.split(separator)), line)
        log.clear()


def _log_cells(record: str, separator: str) -> list[str]:
    """Split a log row whose message may hold separators and line breaks."""
    row = (_PADDING.sub(r"\1", record) if record.endswith(";") else record).split(separator, 10)
    message, found, code = row.pop().rpartition(separator)
    if not found:
        raise BadRow("the log row ends before its code")
    return [*row, message, code]


def _wrong_width(row: list[str]) -> str:
    return f"the row has {len(row)} fields, where a log row has 12, a stats row 14 and a meter row 15"
