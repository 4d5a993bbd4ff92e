"""Choose a reader from how the text begins."""

import re

from runmeter_sources.hop.console import HopConsole
from runmeter_sources.hop.text import PREFIX, as_printed
from runmeter_sources.openwferu.journal import Journal
from runmeter_sources.parsing import delimited, sql_dump
from runmeter_sources.parsing.cells import Unreadable
from runmeter_sources.parsing.json_values import JsonValues
from runmeter_sources.parsing.reader import MAX_RECORD_CHARS, Reader, Stage
from runmeter_sources.rows import identify, why_unknown
from runmeter_sources.talend import lines as talend
from runmeter_sources.talend.boxes import FIRST_CELL, TalendBoxes
from runmeter_sources.translation import Translation

HEAD_CHARS = 2**20
UNDERSTOOD = """runmeter understands:
  Talend            stats, log and meter rows: built-in files, console output, CSV, JSON, the AMC tables
  Apache Hop        Workflow and Pipeline Logging rows (JSON, CSV, tables), execution folders, hop-run logs
  REDCap Custodian  rcc_job_log as CSV, JSON Lines, INSERT statements or a table
  OpenWFEru         .journal files
  OpenLineage       events as JSON or JSON Lines
A file in an encoding such as UTF-32 or EBCDIC needs --encoding."""

_JSON_START = re.compile(r'(?:```\w*\n)?[\s\[]*\{\s*["}]|\s*\[\s*\]')
_JOURNAL_START = re.compile(r"(?:[ \t]*(?:#.*|```\w*)?\n)*--- *\n+- :\w+ *\n+- \d")
_TELLING_LINE = re.compile(r"^(.{15,})\n", re.MULTILINE)
_JSON_KEY = re.compile(r'"(\w[\w ]{0,40})"\s*:')
_NO_ROWS = re.compile(r'(?:[\s\[\]{},]++|"\w*"\s*:\s*\[\s*\])*+')


class Unrecognised(Unreadable):
    """The text is in no known form."""


class Recogniser:
    """Holds text back until it can tell the form, and then feeds that form's reader."""

    def __init__(self, out: Translation) -> None:
        self.out = out
        self.reader: Reader | None = None
        self._head = ""
        self._tried = 0

    def feed(self, text: str, stage: Stage) -> None:
        if self.reader is None:
            text = self._head = self._head + text
            if stage is Stage.MORE and len(text) < 2 * self._tried:
                return
            self._tried = len(text)
            self.reader = _reader_for(text, self.out, whole=stage is Stage.END or len(text) > HEAD_CHARS)
            if self.reader is None:
                # One JSON row can be very long, and its telling fields may come last.
                limit = MAX_RECORD_CHARS // 4 if _JSON_START.match(text) else HEAD_CHARS
                if (stage is Stage.END or len(text) > limit) and not _NO_ROWS.fullmatch(text):
                    raise Unrecognised(_near_miss(text) or "it is in no form that runmeter knows")
                return
            self._head = ""
        self.reader.feed(text, stage)


def _reader_for(head: str, out: Translation, whole: bool) -> Reader | None:
    if _JSON_START.match(head) and identify(_json_keys(head))[0]:
        return JsonValues(out)
    if _JOURNAL_START.match(head):
        return Journal(out)
    if sql_dump.holds_known_rows(head):
        return sql_dump.SqlDump(out)
    for line in _TELLING_LINE.findall(head + "\n" if whole else head):
        if line.startswith(("{", "[{")):  # the lines before it are bad rows
            if identify(_json_keys(line))[0]:
                return JsonValues(out)
            continue
        if separator := talend.separator_of(line):
            return talend.TalendLines(out, separator)
        if delimited.header_layout(line):
            return delimited.Delimited(out)
        if layout := delimited.bare_layout(line):
            return delimited.Delimited(out, layout)
        if PREFIX.match(as_printed(line)):
            # Under a header that lacks a column, these lines are the inside of a logging row.
            return None if _near_miss(head) else HopConsole(out)
        if FIRST_CELL.match(line):
            return TalendBoxes(out)
    return None


def _json_keys(head: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_JSON_KEY.findall(head)))


def _near_miss(text: str) -> str | None:
    if _JSON_START.match(text):
        return why_unknown(_json_keys(text))
    return why_unknown(re.split(f"[{delimited.SEPARATORS}]", text[:4000].lstrip().partition("\n")[0]))
