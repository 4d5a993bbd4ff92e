"""Passes one of a program's output streams on, byte for byte, and reads its lines on the way."""

import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from runmeter.notices import contained

LONGEST_LINE = 32 * 2**20
_CHUNK_BYTES = 2**16
_PIPE_BYTES = 2**20  # the most that a pipe can hold
_GRACE_S = 0.1


class Relay(threading.Thread):
    """The program writes to `inlet`, which is a terminal if `target` is one, so that it acts as usual."""

    def __init__(self, target: int, on_lines: Callable[[str], None]) -> None:
        super().__init__(name="runmeter-relay", daemon=True)
        self.target = target
        self.on_lines = on_lines
        self._pending = bytearray()
        self._binary = False
        self._ended, self._announce_end = os.pipe()
        if sys.platform != "win32" and os.isatty(target):
            import tty

            self._source, self.inlet = os.openpty()
            tty.setraw(self.inlet)
            self.match_size()
        else:
            self._source, self.inlet = os.pipe()

    def match_size(self) -> None:
        if sys.platform != "win32":
            import termios

            with suppress(termios.error):
                termios.tcsetwinsize(self._source, termios.tcgetwinsize(self.target))

    def finish(self) -> None:
        """Call once the program has ended."""
        os.close(self._announce_end)
        self.join()

    def run(self) -> None:
        # On an error, closing the source tells the program that its reader has gone.
        with suppress(OSError):
            if sys.platform == "win32":
                while self._pass_chunk():
                    pass
            elif self._pass_until_ended():
                # Something that the program left running still writes here, and must not be cut off.
                subprocess.Popen(["cat"], stdin=self._source, stdout=self.target, stderr=subprocess.DEVNULL)
        os.close(self._source)
        self._deliver(len(self._pending))

    def _pass_until_ended(self) -> bool:
        """Whether the stream is still open."""
        while self._ended not in select.select([self._source, self._ended], [], [])[0]:
            if not self._pass_chunk():
                return False
        deadline, passed = time.monotonic() + _GRACE_S, 0
        while passed < _PIPE_BYTES:
            if not select.select([self._source], [], [], max(0, deadline - time.monotonic()))[0]:
                break
            if not (size := self._pass_chunk()):
                return False
            passed += size
        return True

    def _pass_chunk(self) -> int:
        chunk = os.read(self._source, _CHUNK_BYTES)
        rest = memoryview(chunk)
        while rest:
            try:
                rest = rest[os.write(self.target, rest) :]
            except BlockingIOError:
                select.select([], [self.target], [])
        self._read(chunk)
        return len(chunk)

    def _read(self, chunk: bytes) -> None:
        if b"\0" in chunk:
            self._pending.clear()
            if not self._binary:
                self._binary = True
                self.on_lines("[binary output is not recorded]")
            return
        self._pending += chunk
        if (newline := chunk.rfind(b"\n")) >= 0:
            self._deliver(len(self._pending) - len(chunk) + newline + 1)
        elif len(self._pending) > LONGEST_LINE:
            self._deliver(len(self._pending))

    def _deliver(self, size: int) -> None:
        with contained("record output"):
            self.on_lines(self._pending[:size].decode(errors="replace"))
        del self._pending[:size]
