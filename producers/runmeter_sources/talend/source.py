"""How Talend's rows are recognised."""

import re

from runmeter_sources.parsing.delimited import Delimited, bare_layout
from runmeter_sources.parsing.reader import TextReader
from runmeter_sources.parsing.source import Catalog, Dialect, RowKind, Source
from runmeter_sources.parsing.translation import Translation
from runmeter_sources.talend.boxes import FIRST_CELL, TalendBoxes
from runmeter_sources.talend.lines import TalendLines, separator_of
from runmeter_sources.talend.rows import TalendRows, columns_for, lacks_duration

_CODE = re.compile(r"[-+\d\s.,Ee]*|\s*(?:NULL|null)\s*")


class _TalendDialect(Dialect):
    free_text = re.compile("message|thresholds")
    widths = "Talend's rows have 12, 14 or 15"
    columns_for = staticmethod(columns_for)
    is_cut = staticmethod(lacks_duration)

    def with_lost_cells(self, row: list[str], keys: list[str]) -> list[str]:
        lost = set(keys[len(row) :])
        if lost <= {"reference", "thresholds", ""} or (
            lost <= {"message", "duration", ""} and "begin" in row
        ):
            return row + [""] * (len(keys) - len(row))
        return row

    def text_goes_on(self, row: list[str], keys: list[str]) -> bool:
        return keys[-2:] == ["message", "code"] and not _CODE.fullmatch(row[-1])


def _reader_for(line: str, head: str, out: Translation, catalog: Catalog) -> TextReader | None:
    if separator := separator_of(line):
        return TalendLines(out, separator)
    if layout := bare_layout(line, TALEND.dialect):
        return Delimited(out, catalog, layout)
    return TalendBoxes(out, Catalog([TALEND])) if FIRST_CELL.match(line) else None


TALEND: Source = Source(
    "talend",
    "Talend",
    "stats, log and meter rows: built-in files, console output, CSV, JSON, the AMC tables",
    row_kinds=tuple(
        RowKind(("moment", "pid", "job", *own), TalendRows)
        for own in (["message_type"], ["count"], ["priority"], ["message", "duration"])
    ),
    dialect=_TalendDialect(),
    reader_for=_reader_for,
    writes_local_time=True,
)
