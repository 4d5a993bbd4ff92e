"""Tell from a row's columns which tool wrote it, and translate it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from runmeter_sources.parsing.cells import BadRow, Row
from runmeter_sources.parsing.source import Catalog
from runmeter_sources.parsing.translation import Translation


class RowTranslator:
    """Its methods raise BadRow for a row that is not of exactly one of the catalog's sources."""

    def __init__(self, out: Translation, catalog: Catalog) -> None:
        self.out = out
        self.catalog = catalog
        self._translators: dict[object, Callable[[Row], None]] = {}

    def translate(self, row: Mapping[str, Any]) -> None:
        self.translate_values(tuple(row), row.values())

    def translate_values(self, columns: tuple[str, ...], values: Iterable[Any]) -> None:
        if not (match := self.catalog.identify(columns)):
            lack = self.catalog.near_miss(columns, 0 if self.catalog.named else 2)
            raise BadRow(lack or "its fields are those of no known tool")
        source, kind, keys, rival = match
        if rival:
            raise BadRow(f"its fields fit both {source.title} and {rival.title}: name one with --source")
        self.out.source = source.name
        if kind.translator not in self._translators:
            self._translators[kind.translator] = kind.translator(self.out)
        self._translators[kind.translator](dict(zip(keys, values, strict=True)))
