"""Where a process puts its events until they are acknowledged."""

import io
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from runmeter import segments
from runmeter.notices import say
from runmeter_schemas.events import Event

SEGMENT_BYTES = 900_000
MEMORY_BYTES = 32 * 2**20  # the cap while the disk cannot be written
_RECOUNT_S = 0.5

# The share of the cap that each kind of event may fill, so that the least telling go first.
_ROUTINE_SHARE = 0.75
_SHARES = {"warning": 0.8, "error": 0.8, "critical": 0.8, "heartbeat": 0.8, "run_start": 1, "run_end": 1}
_OTHER_SHARE = 0.95

Sealed = Path | bytes
Place = tuple[object, int]


class Spool:
    """Appends lines to one segment at a time: a file in `folder`, or memory if that fails or is None."""

    def __init__(self, folder: Path | None, destination: str = "", cap: int = 2**62) -> None:
        self.folder = folder
        self.destination = destination
        self.cap = cap
        self.on_activity: Callable[[], None] = lambda: None
        self._start_empty()

    def _start_empty(self) -> None:
        # Re-entrant, because signal handlers and finalizers log too.
        self.lock = threading.RLock()
        self.sealed: list[Sealed] = []  # this process's finished segments, oldest first
        self._file: io.FileIO | io.BytesIO = io.BytesIO()
        self._path: Path | None = None
        self._declared: set[bytes] = set()
        self._size = 0
        self._unchecked_size = 0  # how far the segment may grow before the cap needs another look
        self._others = 0  # bytes in other segments, when last counted
        self._recount_at = self._disk_retry_at = 0.0

    def after_fork(self) -> None:
        with suppress(OSError):
            self._file.close()
        self._start_empty()

    def append(self, declaration: bytes, line: bytes, event: Event) -> bool:
        """Whether the line was kept."""
        with self.lock:
            size = self._size + len(line)
            if size <= self._unchecked_size and declaration in self._declared:
                try:
                    if self._file.write(line) == len(line):
                        self._size = size
                        return True
                except (OSError, ValueError):
                    pass
                self.seal()
            return self._append_checked(declaration, line, event)

    def place_of_last(self, line: bytes) -> Place:
        return self._file, self._size - len(line)

    def overwrite(self, place: Place, line: bytes) -> bool:
        """Replace a line with one of its length, unless its segment is sealed. The caller holds the lock."""
        file = self._file
        if place[0] is not file:
            return False
        try:
            try:
                file.seek(place[1])
                return file.write(line) == len(line)
            finally:
                file.seek(0, io.SEEK_END)
        except (OSError, ValueError):
            return False

    def seal(self) -> None:
        """Finish the open segment, so that it can be shipped."""
        if not self._declared:  # checked without the lock, which an interrupted writer may hold
            return
        with self.lock:
            file, self._file = self._file, io.BytesIO()
            path, self._path = self._path, None
            self._declared = set()
            self._size = self._unchecked_size = 0
            self._recount_at = 0
            if isinstance(file, io.FileIO) and path:
                segments.release(file)
                self.sealed.append(path)
            elif isinstance(file, io.BytesIO) and file.tell():
                self.sealed.append(file.getvalue())

    @property
    def is_writing(self) -> bool:
        return bool(self._declared)

    @property
    def holds_memory(self) -> bool:
        return any(isinstance(segment, bytes) for segment in self.sealed)

    def _append_checked(self, declaration: bytes, line: bytes, event: Event) -> bool:
        segment_bytes = min(SEGMENT_BYTES, self.cap // 16)
        if self._size + len(line) > segment_bytes:
            self.seal()
        cap = self._cap_now()
        routine = event.kind == "log" and event.level not in _SHARES
        share = _ROUTINE_SHARE if routine else _SHARES.get(event.level or event.kind, _OTHER_SHARE)
        text = line if declaration in self._declared else declaration + line
        if self._others + self._size + len(text) > cap * share:
            return False
        opening = not self._declared
        try:
            if opening and self.folder and time.monotonic() >= self._disk_retry_at:
                self._path, self._file = segments.create(self.folder, self.destination)
            self._declared.add(declaration)
            if self._file.write(text) != len(text):
                raise OSError("the disk is full")
        except (OSError, ValueError) as error:
            say(f"cannot write to {self.folder} ({getattr(error, 'strerror', error)}); events wait in memory")
            self.seal()  # readers ignore a torn last line
            self._disk_retry_at = time.monotonic() + 5
            self._recount_at = 0
            return self._append_checked(declaration, line, event)
        self._size += len(text)
        self._unchecked_size = min(segment_bytes, int(cap * _ROUTINE_SHARE) - self._others)
        if opening:
            self.on_activity()
        return True

    def _cap_now(self) -> int:
        """The cap of the disk or of memory, whichever is in use, with its content counted afresh."""
        now = time.monotonic()
        on_disk = self._path is not None if self._declared else now >= self._disk_retry_at
        if not self.folder:
            return self.cap
        if now >= self._recount_at:
            self._recount_at = now + _RECOUNT_S
            if on_disk:
                self._others = max(0, segments.disk_usage(self.folder) - self._size)
            else:
                self._others = sum(len(segment) for segment in self.sealed if isinstance(segment, bytes))
        return self.cap if on_disk else min(self.cap, MEMORY_BYTES)
