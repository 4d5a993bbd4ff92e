"""Where a process puts its events until they are acknowledged."""

import io
import mmap
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from runmeter import segments
from runmeter.notices import say
from runmeter_schemas.events import Event

SEGMENT_BYTES = 850_000
MEMORY_BYTES = 32 * 2**20  # the cap while the disk cannot be written
_BUSY_BYTES = 16_000  # a segment that reaches this size within a second is worth mapping
_RECOUNT_S = 0.5
_DISK_RETRY_S = 5

# The share of the cap that each kind of event may fill, so that the least telling go first.
_ROUTINE_SHARE = 0.75
_SHARES = {"warning": 0.8, "error": 0.8, "critical": 0.8, "heartbeat": 0.8, "run_start": 1, "run_end": 1}
_OTHER_SHARE = 0.95

Sealed = Path | bytes
Place = tuple[object, int]


class _Draft:
    """The segment that is being written: a file, a mapping of that file, or memory."""

    def __init__(self) -> None:
        self.writer: io.FileIO | mmap.mmap | io.BytesIO = io.BytesIO()
        self.file: tuple[Path, io.FileIO] | None = None
        self.declared: set[bytes] = set()
        self.size = 0
        self.unchecked_size = 0  # how far it may grow before it needs another look
        self.opened_at = 0.0

    def close(self) -> Sealed:
        if not self.file:
            self.writer.seek(0)
            return self.writer.read(self.size)
        path, file = self.file
        if self.writer is not file:
            self.writer.close()
        with suppress(OSError):
            file.truncate(self.size)
        segments.release(file)
        return path


class Spool:
    """Appends lines to one segment at a time: a file in `folder`, or memory if that fails or is None."""

    def __init__(self, folder: Path | None, destination: str = "", cap: int = 2**62) -> None:
        self.folder = folder
        self.destination = destination
        self.cap = cap
        self.on_activity: Callable[[], None] = lambda: None
        self._start_empty()

    def _start_empty(self) -> None:
        self.lock = threading.RLock()  # re-entrant, because signal handlers and finalizers log too
        self.sealed: list[Sealed] = []  # this process's finished segments, oldest first
        self._draft = _Draft()
        self._others = 0  # bytes in other segments, when last counted
        self._recount_at = self._disk_retry_at = 0.0

    def after_fork(self) -> None:
        with suppress(OSError):
            self._draft.writer.close()
            if self._draft.file:
                self._draft.file[1].close()
        self._start_empty()

    def append(self, declaration: bytes, line: bytes, event: Event) -> bool:
        """Whether the line was kept."""
        length = len(line)
        with self.lock:
            draft = self._draft
            if draft.size + length < draft.unchecked_size and declaration in draft.declared:
                # Counted first: an exception from a signal handler can arrive as the write returns.
                draft.size += length
                try:
                    if draft.writer.write(line) == length:
                        return True
                except (OSError, ValueError):
                    pass
                draft.size -= length
                self.seal()
            return self._append_checked(declaration, line, event)

    def place_of_last(self, line: bytes) -> Place:
        return self._draft, self._draft.size - len(line)

    def overwrite(self, place: Place, line: bytes) -> bool:
        """Replace a line with one of its length, unless its segment is sealed. The caller holds the lock."""
        draft = self._draft
        if place[0] is not draft:
            return False
        try:
            try:
                draft.writer.seek(place[1])
                return draft.writer.write(line) == len(line)
            finally:
                draft.writer.seek(draft.size)
        except (OSError, ValueError):
            return False

    def seal(self) -> None:
        """Finish the open segment, so that it can be shipped."""
        if self._draft.declared:  # checked without the lock, which an interrupted writer may hold
            with self.lock:
                draft, self._draft, self._recount_at = self._draft, _Draft(), 0
                if segment := draft.close():
                    self.sealed.append(segment)

    @property
    def is_mapped(self) -> bool:
        return isinstance(self._draft.writer, mmap.mmap)

    @property
    def holds_memory(self) -> bool:
        return any(isinstance(segment, bytes) for segment in self.sealed)

    def _append_checked(self, declaration: bytes, line: bytes, event: Event) -> bool:
        segment_bytes = min(SEGMENT_BYTES, self.cap // 16)
        if self._draft.size + len(declaration) + len(line) > segment_bytes:
            self.seal()
        draft, now = self._draft, time.monotonic()
        opening = not draft.declared
        on_disk = now >= self._disk_retry_at if opening else draft.file is not None
        cap = self.cap if on_disk or not self.folder else min(self.cap, MEMORY_BYTES)
        if now >= self._recount_at:
            self._others, self._recount_at = self._count_others(on_disk), now + _RECOUNT_S
        text = line if declaration in draft.declared else declaration + line
        if self._others + draft.size + len(text) > cap * _share(event):
            return False
        size = draft.size
        try:
            if opening and on_disk and self.folder:
                draft.file = segments.create(self.folder, self.destination)
                draft.writer, draft.opened_at = draft.file[1], now
            draft.declared.add(declaration)
            draft.size += len(text)
            if draft.writer.write(text) != len(text):
                raise OSError(0, "the disk is full")
        except (OSError, ValueError) as error:
            say(f"cannot write to {self.folder} ({getattr(error, 'strerror', error)}); events wait in memory")
            draft.size = size
            self.seal()
            self._disk_retry_at, self._recount_at = now + _DISK_RETRY_S, 0
            return on_disk and self._append_checked(declaration, line, event)
        room = min(segment_bytes, int(cap * _ROUTINE_SHARE) - self._others)
        draft.unchecked_size = room if draft.size >= _BUSY_BYTES else min(room, _BUSY_BYTES)
        busy = size < _BUSY_BYTES <= draft.size < room == segment_bytes and now - draft.opened_at < 1
        if busy and draft.file:
            draft.writer = segments.map_for_writing(*draft.file, segment_bytes) or draft.writer
        if opening:
            self.on_activity()
        return True

    def _count_others(self, on_disk: bool) -> int:
        if not self.folder:
            return 0
        if not on_disk:
            return sum(len(segment) for segment in self.sealed if isinstance(segment, bytes))
        writer = self._draft.writer
        own = len(writer) if isinstance(writer, mmap.mmap) else self._draft.size
        return max(0, segments.disk_usage(self.folder) - own)


def _share(event: Event) -> float:
    if event.kind == "log":
        return _SHARES.get(event.level or "info", _ROUTINE_SHARE)
    return _SHARES.get(event.kind, _OTHER_SHARE)
