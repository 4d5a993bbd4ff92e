"""tLogRow's vertical mode, which draws a box of keys and values for each row."""

import re

from runmeter_sources.parsing.cells import NULLS
from runmeter_sources.parsing.reader import LineReader, Stage
from runmeter_sources.parsing.rows import RowTranslator
from runmeter_sources.parsing.source import Catalog
from runmeter_sources.parsing.translation import Translation

FIRST_CELL = re.compile(r"\| moment +\| \d")
_BORDER = re.compile(r"[+'][-+]+[+']$")


class TalendBoxes(LineReader):
    def __init__(self, out: Translation, catalog: Catalog) -> None:
        super().__init__(out)
        self.rows = RowTranslator(out, catalog)

    def read(self, lines: list[str], stage: Stage) -> int:
        start = None
        for index, line in enumerate(lines):
            if FIRST_CELL.match(line):
                start = index
            elif start is not None and _BORDER.match(line):
                self._read_box("\n".join(lines[start:index]), start)
                start = None
        if start is not None and stage is Stage.END:
            self.out.refuse(f"line {self.line + start}", "the box is not closed", "\n".join(lines[start:]))
            start = None
        return len(lines) if start is None else start

    def _read_box(self, box: str, start: int) -> None:
        with self.out.row(f"line {self.line + start}", box):
            _, *parts = re.split(r"(?m)^\| (\w+) +\| ", box)
            values = (value.rstrip().removesuffix("|").rstrip() for value in parts[1::2])
            self.rows.translate_values(
                tuple(parts[::2]), [None if cell in NULLS else cell for cell in values]
            )
