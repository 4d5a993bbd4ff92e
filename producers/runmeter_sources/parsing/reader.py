"""Readers are fed text as it comes, so one reader serves a payload, a huge file and a growing one."""

from enum import Enum
from typing import Protocol

from runmeter_sources.parsing.translation import Translation

MAX_RECORD_CHARS = 64 * 2**20
HALF_WRITTEN = "the input ends in the middle of this row: import it again once the row is whole"
TOO_LONG = f"the row has over {MAX_RECORD_CHARS:,} characters"


class Stage(Enum):
    MORE = "more text follows at once"
    QUIET = "the writer has paused: a record that looks complete is complete"
    END = "nothing follows: an incomplete record is refused"


class TextReader(Protocol):
    def feed(self, text: str, stage: Stage) -> None: ...


class LineReader:
    """Hands whole lines to `read`."""

    def __init__(self, out: Translation) -> None:
        self.out = out
        self.line = 1  # the number of the first line that `read` is given
        self.ends_open = False  # the last line has no line end, so it may be half-written
        self._held: list[str] = []
        self._partial = ""
        self._is_skipping = False  # the rest of a line that is too long

    def feed(self, text: str, stage: Stage) -> None:
        if self._is_skipping:
            _, line_end, text = text.partition("\n")
            self._is_skipping = not line_end
        lines = (self._partial + text).split("\n")
        last = lines.pop()
        self._partial = "" if stage is Stage.END else last
        self.ends_open = bool(last) and stage is Stage.END
        lines = self._held + lines + [last] * self.ends_open
        used = self.read(lines, stage)
        if sum(map(len, lines[used:])) > MAX_RECORD_CHARS // 2:
            self.line, lines = self.line + used, lines[used:]
            used = self.read(lines, Stage.END)
        self.line += used
        self._held = lines[used:]
        if len(self._partial) > MAX_RECORD_CHARS:
            overlong, self._partial = self._partial, ""
            self.feed("", Stage.END)
            self.out.refuse(f"line {self.line}", TOO_LONG, overlong)
            self.line += 1
            self._is_skipping = True

    def read(self, lines: list[str], stage: Stage) -> int:
        """Translate the complete records and say how many lines they took. The rest is given again."""
        raise NotImplementedError
