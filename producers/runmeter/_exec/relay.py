"""The two ways to a program's output: standing between it and its destination, and reading its file."""

import errno
import io
import os
import select
import socket
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from runmeter._exec.lines import LineSplitter
from runmeter_common.diagnostics import never_raise

POLL_S = 0.02
_CHUNK_BYTES = 2**16
_PIPE_BYTES = 2**20  # the most that a pipe can hold
_GRACE_S = 0.1
_STUCK_S = 1


class Relay:
    """Passes on what the program writes to `inlet`, byte for byte, and reads it on the way.

    When the destination fails, so does the program's next write, and `error` says what was lost.
    """

    error: OSError | None = None
    failed_after_end = False  # so that the program cannot have noticed
    _idle_ms: int | None = None  # how long to wait for output before calling `_attend` again

    def __init__(self, target: int, lines: LineSplitter) -> None:
        self._target, self._lines = os.dup(target), lines
        self._source, self.inlet = self._open()
        self._ended, self._announce_end = os.pipe()
        self._has_ended = False
        self._writing_since: float | None = None
        self._thread = threading.Thread(target=self._run, name="runmeter-relay", daemon=True)
        self._thread.start()

    def finish(self, give_up: Callable[[], bool]) -> None:
        """Call once the program has ended."""
        self._has_ended = True
        os.close(self._announce_end)
        while self._thread.is_alive():
            self._thread.join(_GRACE_S)
            if (since := self._writing_since) and time.monotonic() - since > _STUCK_S and give_up():
                self.error = InterruptedError(errno.EINTR, "nothing was reading it")
                return

    def _open(self) -> tuple[int, int]:
        """The end to read, and the program's end, which is of the same kind as the destination."""
        if stat.S_ISSOCK(os.fstat(self._target).st_mode):
            ours, theirs = socket.socketpair()
            return ours.detach(), theirs.detach()
        return os.pipe()

    def _attend(self) -> None:
        """Called before each chunk is passed on, and while there is none."""

    def _receive(self) -> bytes:
        """Empty once every writer has closed the inlet."""
        return os.read(self._source, _CHUNK_BYTES)

    def _run(self) -> None:
        try:
            if sys.platform == "win32":
                while self._pass_chunk():
                    pass
            elif self._pass_until_ended() and self._pass_rest():
                with never_raise("pass on the output of what the program left running"):
                    self._hand_over()
        except OSError as error:
            self.error, self.failed_after_end = error, self._has_ended
        os.close(self._source)
        os.close(self._target)
        self._lines.close()

    def _pass_until_ended(self) -> bool:
        """Whether the stream is still open."""
        poll = select.poll()
        poll.register(self._source, select.POLLIN)
        poll.register(self._ended, select.POLLIN)
        poll.register(self._target, 0)  # reports that its reader has gone
        while self._ended not in (ready := dict(poll.poll(self._idle_ms))):
            if self._source in ready:
                if not self._pass_chunk():
                    return False
            elif self._target in ready:
                return False
            else:
                self._attend()
        return True

    def _pass_rest(self) -> bool:
        """Whether the stream is still open."""
        deadline, passed = time.monotonic() + _GRACE_S, 0
        while passed < _PIPE_BYTES and is_ready(self._source, select.POLLIN, deadline - time.monotonic()):
            if not (size := self._pass_chunk()):
                return False
            passed += size
        return True

    def _pass_chunk(self) -> int:
        chunk = self._receive()
        self._attend()
        rest = memoryview(chunk)
        self._writing_since = time.monotonic()
        try:
            while rest:
                try:
                    rest = rest[os.write(self._target, rest) :]
                except BlockingIOError:
                    is_ready(self._target, select.POLLOUT, _STUCK_S)
        finally:
            self._writing_since = None
            self._lines.feed(chunk)
        return len(chunk)

    def _hand_over(self) -> None:
        """Something that the program left running still writes here, and must not be cut off."""
        cat = {"PATH": os.defpath}
        subprocess.Popen(["cat"], stdin=self._source, stdout=self._target, stderr=subprocess.DEVNULL, env=cat)


class Follower:
    """Reads a file from `start` as it grows, while the program writes to the file itself."""

    def __init__(self, target: int, start: int, lines: LineSplitter) -> None:
        self._file, self._lines = io.FileIO(f"/proc/self/fd/{target}"), lines
        self._file.seek(start)
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._run, name="runmeter-follower", daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Call once the program has ended."""
        self._ended.set()
        self._thread.join()

    def _run(self) -> None:
        with never_raise("read the program's output"):
            while not self._ended.wait(POLL_S):
                self._catch_up()
            self._catch_up()
        self._lines.close()

    def _catch_up(self) -> None:
        size = os.fstat(self._file.fileno()).st_size
        if size < self._file.tell():  # truncated, as when a log is rotated
            self._file.seek(0)
        while self._skip_hole(size) < size and (chunk := self._file.read(_CHUNK_BYTES)):
            self._lines.feed(chunk)

    def _skip_hole(self, size: int) -> int:
        with suppress(OSError):  # nothing but a hole is left
            return self._file.seek(self._file.tell(), os.SEEK_DATA)
        return size


def is_ready(descriptor: int, event: int, seconds: float = 0) -> bool:
    poll = select.poll()
    poll.register(descriptor, event)
    return bool(poll.poll(max(0, seconds) * 1000))
