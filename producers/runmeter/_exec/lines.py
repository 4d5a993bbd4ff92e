"""A stream of bytes as lines of text, as a terminal would show them, in bounded memory."""

import re
from collections.abc import Callable

from runmeter_common.diagnostics import never_raise

DIRECTIVE = "::runmeter "
ERRORS_ON_STDOUT = ("Fatal error: ", "Parse error: ")  # which is where PHP prints its last words
BINARY = "[binary output is not recorded]"
LONGEST_DIRECTIVE = 32 * 2**20
LONGEST_LINE = 2**20

_DIRECTIVE_BYTES = DIRECTIVE.encode()
_NOT_DATA = (DIRECTIVE, *ERRORS_ON_STDOUT)
_DIRECTIVE_WITHIN = 256  # colour codes may come first
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x1a\x1c-\x1f]")


class LineSplitter:
    """Calls `on_lines` with whole lines. Of a stream that `is_data`, it passes only directives and errors.

    Nothing here raises: trouble costs the lines that it touches.
    """

    def __init__(self, on_lines: Callable[[list[str]], None], is_data: bool) -> None:
        self._on_lines, self._is_data = on_lines, is_data
        self._pending = bytearray()  # the start of a line
        self._is_cut = False  # whether the rest of that line is being passed over
        self._was_binary = False

    def feed(self, chunk: bytes) -> None:
        with never_raise("record output"):
            first, newline, rest = chunk.partition(b"\n")
            self._extend(first)
            if newline:
                whole, _, start = rest.rpartition(b"\n")
                self.close()
                self._extend(start)
                self._deliver(whole)

    def close(self) -> None:
        """End the line that is under way."""
        line, self._pending, self._is_cut = self._pending, bytearray(), False
        with never_raise("record output"):
            self._deliver(line)

    def _extend(self, piece: bytes) -> None:
        if self._is_cut:
            return
        self._pending += piece
        if len(self._pending) > LONGEST_LINE and _DIRECTIVE_BYTES not in self._pending[:_DIRECTIVE_WITHIN]:
            del self._pending[: self._pending.rfind(b"\r", 0, -1) + 1]  # a progress bar's earlier states
            self._is_cut = len(self._pending) > LONGEST_LINE  # far more than a log line keeps
        else:
            self._is_cut = len(self._pending) > LONGEST_DIRECTIVE

    def _deliver(self, block: bytes | bytearray) -> None:
        if self._is_data and not any(start.encode() in block for start in _NOT_DATA):
            return
        text = _TERMINAL_CODES.sub("", block.decode(errors="replace"))
        lines = text.split("\n")
        if "\r" in text:  # a progress bar: only its last state
            lines = [line.rstrip("\r").rpartition("\r")[2] for line in lines]
        if "\0" in text or "\ufffd" in text:
            lines = [self._unless_binary(line) for line in lines]
        wanted = _NOT_DATA if self._is_data else ""
        self._on_lines([line for line in lines if line and line.startswith(wanted)])

    def _unless_binary(self, line: str) -> str:
        if "\0" not in line and not ("\ufffd" in line and _CONTROL.search(line)):
            return line
        is_first, self._was_binary = not self._was_binary, True
        return BINARY if is_first else ""
