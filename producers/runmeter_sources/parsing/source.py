"""What there is to know about a tool's logs. Each tool's folder defines one `Source`."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from runmeter_sources.parsing.cells import NULLS, Row, column_key
from runmeter_sources.parsing.reader import TextReader
from runmeter_sources.parsing.translation import Translation


class RowKind(NamedTuple):
    columns: tuple[str, ...]  # those that it cannot do without; the first is the time of writing
    translator: Callable[[Translation], Callable[[Row], None]]

    def missing_from(self, keys: list[str]) -> list[str]:
        return [column for column in self.columns if column_key(column) not in keys]


class Dialect:
    """How a tool's delimited rows depart from CSV. `keys` are the header's columns, by `column_key`."""

    nulls = NULLS
    free_text: re.Pattern[str] | None = None  # keys of texts with unquoted separators and line breaks
    widths = ""  # what to say of a row with no header that `columns_for` does not know

    def columns_for(self, row: list[str]) -> tuple[str, ...] | None:
        """The columns of a row that has no header."""
        return None

    def with_lost_cells(self, row: list[str], keys: list[str]) -> list[str]:
        """Put back the cells that a copy loses because they are empty."""
        return row if any(keys[len(row) :]) else row + [""] * (len(keys) - len(row))

    def text_goes_on(self, row: list[str], keys: list[str]) -> bool:
        """Whether a row that has enough cells still stops inside its free text."""
        return False

    def is_cut(self, row: list[str]) -> bool:
        """Whether a last row shows that its last cell has yet to be written."""
        return False


class FileGroup(NamedTuple):
    """Files that only make sense together, and are read whole."""

    # The files to read in place of this one, which may be none. None if it belongs to no group.
    members: Callable[[Path], tuple[Path, ...] | None]
    # Takes the members' texts, and a function that starts a translation for an origin.
    translate: Callable[[Mapping[Path, str], Callable[[str], Translation]], Iterator[Translation]]


class Source(NamedTuple):
    name: str  # in routes, topics, settings, `--source` and the `source` column
    title: str
    forms: str  # what is understood, as a user is told
    row_kinds: tuple[RowKind, ...] = ()  # found by their columns in CSV, JSON, SQL dumps and tables
    dialect: Dialect = Dialect()
    # The reader of a form of the tool's own, if a line shows one. Takes the line, then the text so far.
    reader_for: Callable[[str, str, Translation, "Catalog"], TextReader | None] | None = None
    file_group: FileGroup | None = None
    writes_local_time: bool = False  # times with no offset are by default the host's, and not UTC
    orders_per_microsecond: int = 1  # where an event's `order` is a time
    redact: Callable[[str], str] = str  # takes out what even a dead letter must not keep


class Match(NamedTuple):
    source: Source
    kind: RowKind
    keys: list[str]
    rival: Source | None  # another tool whose rows have these columns too


class Catalog:
    """The sources that an input may be of. `identify` gives the kind of row that has some columns, if any."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self.sources = tuple(sources)
        self.named = self.sources[0] if len(self.sources) == 1 else None
        self.identify = lru_cache(maxsize=256)(self._identify)
        self._kinds = [(source, kind) for source in self.sources for kind in source.row_kinds]

    def _identify(self, columns: tuple[str, ...]) -> Match | None:
        keys = [column_key(column) for column in columns]
        if not (fitting := [(source, kind) for source, kind in self._kinds if not kind.missing_from(keys)]):
            return None
        (source, kind), (last, _) = fitting[0], fitting[-1]
        return Match(source, kind, keys, None if last is source else last)

    def near_miss(self, columns: Iterable[str], at_least: int = 2) -> str | None:
        """What these columns lack to be the nearest kind of row, if they have `at_least` some of its own."""
        keys = [column_key(column) for column in columns]
        if not self._kinds:
            return None
        source, kind = min(
            self._kinds, key=lambda pair: len(pair[1].missing_from(keys)) / len(pair[1].columns)
        )
        missing = kind.missing_from(keys)
        if len(kind.columns) - len(missing) < at_least:
            return None
        return f"a row of {source.title} needs {' and '.join(missing)}"
