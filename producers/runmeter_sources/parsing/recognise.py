"""Choose a reader from how the text begins."""

import re
from collections.abc import Sequence

from runmeter_schemas.patterns import pattern_of
from runmeter_sources.parsing.cells import Unreadable
from runmeter_sources.parsing.delimited import SEPARATORS, Delimited, header_layout
from runmeter_sources.parsing.json_values import JsonValues
from runmeter_sources.parsing.reader import MAX_RECORD_CHARS, Stage, TextReader
from runmeter_sources.parsing.source import Catalog
from runmeter_sources.parsing.sql_dump import SqlDump, holds_known_rows
from runmeter_sources.parsing.translation import Translation

HEAD_CHARS = 2**20

_JSON_START = re.compile(r'(?:```\w*\n)?[\s\[]*\{\s*["}]|\s*\[\s*\]')
_TELLING_LINE = re.compile(r"^(.{15,})\n", re.MULTILINE)
_JSON_KEY = re.compile(r'"(\w[\w ]{0,40})"\s*:')
_NO_ROWS = pattern_of(r'(?:[\s\[\]{},]++|"\w*"\s*:\s*\[\s*\])*+')


class Unrecognised(Unreadable):
    """The text is in no known form."""


class Recogniser:
    """Holds text back until it can tell the form, then feeds that form's reader. May raise Unrecognised."""

    def __init__(self, out: Translation, catalog: Catalog) -> None:
        self.out = out
        self.catalog = catalog
        self.reader: TextReader | None = None
        self._head = ""
        self._tried = 0

    def feed(self, text: str, stage: Stage) -> None:
        if self.reader is None:
            text = self._head = self._head + text
            if stage is Stage.MORE and len(text) < 2 * self._tried:
                return
            self._tried = len(text)
            self.reader = self._reader_for(text, whole=stage is Stage.END or len(text) > HEAD_CHARS)
            if self.reader is None:
                # One JSON row can be very long, and its telling fields may come last.
                limit = MAX_RECORD_CHARS // 4 if self.catalog.named or _JSON_START.match(text) else HEAD_CHARS
                if (stage is Stage.END or len(text) > limit) and not _NO_ROWS.fullmatch(text):
                    raise Unrecognised(self._why_unknown(text))
                return
            self._head = ""
        self.reader.feed(text, stage)

    def _reader_for(self, head: str, whole: bool) -> TextReader | None:
        out, catalog = self.out, self.catalog
        if _JSON_START.match(head) and catalog.identify(_json_keys(head)):
            return JsonValues(out, catalog)
        if holds_known_rows(head, catalog):
            return SqlDump(out, catalog)
        for line in _TELLING_LINE.findall(head + "\n" if whole else head):
            if line.startswith(("{", "[{")):  # the lines before it are bad rows
                if catalog.identify(_json_keys(line)):
                    return JsonValues(out, catalog)
                continue
            for source in catalog.sources:
                if source.reader_for and (reader := source.reader_for(line, head, out, catalog)):
                    return reader
            if header_layout(line, catalog):
                return Delimited(out, catalog)
        return None

    def _why_unknown(self, text: str) -> str:
        if named := self.catalog.named:
            lack = self.catalog.near_miss(first_columns(text), at_least=1)
            return lack or f"it is in none of the forms of {named.title}"
        return self.catalog.near_miss(first_columns(text)) or "it is in no form that runmeter knows"


def first_columns(text: str) -> Sequence[str]:
    """The keys of JSON, or else the cells of the first line."""
    if _JSON_START.match(text):
        return _json_keys(text)
    return re.split(f"[{SEPARATORS}]", text[:4000].lstrip().partition("\n")[0])


def _json_keys(head: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_JSON_KEY.findall(head)))
