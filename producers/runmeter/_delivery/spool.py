"""Where a process puts its events until they are acknowledged."""

import io
import mmap
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from runmeter._delivery import disk_usage, segments
from runmeter._delivery.segments import Sealed
from runmeter_common.descriptors import GuardedFile
from runmeter_common.diagnostics import let_through, warn_once
from runmeter_common.tolerance import tolerated
from runmeter_schemas.events import DeadLetter, Event
from runmeter_schemas.limits import MAX_TEXT_BYTES

HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()
SEGMENT_BYTES = 850_000
MEMORY_BYTES = 32 * 2**20  # the cap while the disk cannot be written
_BUSY_BYTES = 16_000  # a segment that reaches this size within a second is worth mapping
_RECOUNT_S = 0.5
_EXACT_COUNTS = 16  # how often a long backlog is counted file by file, on its way to the cap
_DISK_RETRY_S = 5

# The share of the cap that each kind of event may fill, so that the least telling go first.
_ROUTINE_SHARE = 0.75
_SHARES = {"warning": 0.8, "error": 0.8, "critical": 0.8, "heartbeat": 0.8, "run_start": 1, "run_end": 1}
_OTHER_SHARE = 0.95

LinePosition = tuple[object, int]


class _Draft:
    """The segment that is being written: a file, a mapping of that file, or memory."""

    def __init__(self) -> None:
        self.writer: io.FileIO | mmap.mmap | io.BytesIO = io.BytesIO()
        self.file: tuple[Path, GuardedFile] | None = None
        self.declared: set[bytes] = set()
        self.size = 0
        self.unchecked_size = 0  # how far it may grow before it needs another look
        self.lock_free_size = 0
        self.tallied_size = 0
        self.opened_at = 0.0

    def close(self) -> Sealed:
        if not self.file:
            self.writer.seek(0)
            return self.writer.read(self.size)
        path, file = self.file
        sealed: Sealed = path
        self.writer.close()
        with tolerated(OSError):
            if os.access(path, os.R_OK, effective_ids=os.access in os.supports_effective_ids):
                os.truncate(path, self.size)
            else:  # it was deleted, or the job has changed its user
                file.seek(0)
                sealed = file.readall()[: self.size]
        segments.release(file)
        disk_usage.note(path.parent, self.tallied_size, self.size)
        return sealed

    @property
    def is_lost(self) -> bool:
        """Whether the job has closed the descriptor that lines are written to."""
        return self.file is not None and isinstance(self.writer, io.FileIO) and not self.file[1].is_ours

    def is_in_place(self) -> bool:
        """A cheap sign that the descriptor is still this segment's: it stands where the last line ended."""
        try:
            return self.writer.tell() == self.size
        except (OSError, ValueError) as error:
            let_through(error)
            return False


class Spool:
    """Appends lines to one segment at a time: a file in `folder`, or memory if that fails or is None."""

    def __init__(self, folder: Path | None, destination: str = "", cap: int = 2**62) -> None:
        self.folder = folder
        self.destination = destination
        self.cap = cap
        self._segment_bytes = min(SEGMENT_BYTES, cap // 16)
        self.on_activity: Callable[[], None] = lambda: None
        self._start_empty()

    def _start_empty(self) -> None:
        self.lock = threading.RLock()  # re-entrant, because signal handlers and finalizers log too
        self.sealed: list[Sealed] = []  # this process's finished segments, oldest first
        self._draft = _Draft()
        self._writing = False
        self._others = 0  # bytes in other segments, when last counted
        self._recount_at = self._disk_retry_at = 0.0

    def after_fork(self) -> None:
        with tolerated(OSError):
            self._draft.writer.close()
            if self._draft.file:
                self._draft.file[1].close()
        self._start_empty()

    def append(self, declaration: bytes, line: bytes, event: Event) -> bool:
        """Add a line, after its emitter's declaration if the segment lacks that. False if it was dropped."""
        length = len(line)
        # No handler or other thread can run between a test and its write, as nothing is called. A write
        # to a file lets other threads in, so it needs the lock; one to a mapping does not.
        draft = self._draft
        if draft.size + length < draft.lock_free_size and declaration in draft.declared:
            draft.size += length
            try:
                draft.writer.write(line)
                return True
            except ValueError as error:  # closed meanwhile, which only a debugger makes possible
                let_through(error)
        with self.lock:
            draft = self._draft
            usable = draft.is_in_place() and draft is self._draft  # a handler may have sealed it meanwhile
            if usable and draft.size + length < draft.unchecked_size and declaration in draft.declared:
                draft.size += length
                try:
                    if draft.writer.write(line) == length:
                        return True
                except (OSError, ValueError) as error:
                    let_through(error)
                draft.size -= length
                self.seal()
            # Taken out of reach, so that a handler which logs meanwhile gets a segment of its own.
            draft, self._draft = self._draft, _Draft()
            try:
                if draft.size + len(declaration) + length > self._segment_bytes or draft.is_lost:
                    full, draft = draft, _Draft()
                    self._finish(full)
                opening = not draft.declared
                while (kept := self._append_checked(draft, declaration, line, event)) is None:
                    broken, draft, opening = draft, _Draft(), True
                    self._finish(broken)
            finally:
                self._switch_to(draft)
        if opening and kept:
            self.on_activity()
        return kept

    def set_aside(self, origin: str, reason: str, payload: bytes = b"") -> None:
        """Keep what could not be recorded, with its cause, for `dead_letters`. It never raises."""
        with tolerated(Exception):
            letter = DeadLetter(_fitted(origin), _fitted(reason), payload[:MAX_TEXT_BYTES])
            self.append(b"", segments.dead_letter_line(letter), Event(0, 0, "log", level="error"))

    def end(self) -> LinePosition:
        """Where the next line will go, if it fits."""
        return self._draft, self._draft.size

    def overwrite(self, place: LinePosition, line: bytes) -> bool:
        """Replace a line with one of its length, unless its segment is sealed. The caller holds the lock."""
        draft = self._draft
        if not draft.is_in_place() or place[0] is not self._draft:
            return False
        self._draft = _Draft()
        try:
            try:
                draft.writer.seek(place[1])
                return draft.writer.write(line) == len(line)
            finally:
                draft.writer.seek(draft.size)
        except (OSError, ValueError) as error:
            let_through(error)
            return False
        finally:
            self._switch_to(draft)

    def seal(self) -> None:
        """Finish the open segment, so that it can be shipped."""
        if self._writing:  # checked without the lock, which an interrupted writer may hold
            with self.lock:
                self._switch_to(_Draft())

    def save_memory(self) -> None:
        """Move what waits in memory to the disk, if that has room again. For the shipper's thread only."""
        for place, segment in enumerate(self.sealed):
            if self.folder and isinstance(segment, bytes):
                if disk_usage.estimate(self.folder) + len(segment) > self.cap * _ROUTINE_SHARE:
                    return  # the rest is kept for the events that matter most
                try:
                    self.sealed[place] = segments.save(self.folder, self.destination, segment)
                except OSError:
                    return
                disk_usage.note(self.folder, 0, len(segment))
                self._recount_at = 0

    @property
    def is_mapped(self) -> bool:
        return isinstance(self._draft.writer, mmap.mmap)

    @property
    def holds_memory(self) -> bool:
        return any(isinstance(segment, bytes) for segment in self.sealed)

    def _switch_to(self, draft: _Draft) -> None:
        displaced, self._draft = self._draft, draft
        self._finish(displaced)
        self._writing = bool(self._draft.declared)

    def _finish(self, draft: _Draft) -> None:
        if draft.size or draft.file:
            self._recount_at = 0
            if segment := draft.close():
                self.sealed.append(segment)

    def _append_checked(self, draft: _Draft, declaration: bytes, line: bytes, event: Event) -> bool | None:
        """Whether the line fits under the cap, or None if the disk failed."""
        now, size = time.monotonic(), draft.size
        on_disk = draft.file is not None if size else now >= self._disk_retry_at
        cap = self.cap if on_disk or not self.folder else min(self.cap, MEMORY_BYTES)
        if now >= self._recount_at:
            self._others, self._recount_at = self._count_others(draft, on_disk), now + _RECOUNT_S
        text = line if declaration in draft.declared else declaration + line
        if self._others + size + len(text) > cap * _share(event):
            if on_disk and self.folder and _share(event) == 1:  # from memory, the run may still be recorded
                self._disk_retry_at, self._recount_at = now + _DISK_RETRY_S, 0
                return None
            warn_once("the spool is full, so events are being dropped; `runs.events_dropped` counts them")
            return False
        try:
            if on_disk and self.folder and not draft.file:
                path, file = segments.create(self.folder, self.destination)
                unguarded = io.FileIO(file.fileno(), "r+", closefd=False)
                draft.file, draft.writer, draft.opened_at = (path, file), unguarded, now
            draft.size += len(text)
            if draft.writer.write(text) != len(text):
                raise OSError(0, "the disk is full")
            draft.declared.add(declaration)  # last, as a signal handler may raise after any call
        except (OSError, ValueError) as error:
            let_through(error)
            warn_once(
                f"cannot write to {self.folder} ({getattr(error, 'strerror', error)}); events wait in memory"
            )
            draft.size, self._disk_retry_at, self._recount_at = size, time.monotonic() + _DISK_RETRY_S, 0
            return None
        room = min(self._segment_bytes, int(cap * _ROUTINE_SHARE) - self._others)
        draft.unchecked_size = room if draft.size >= _BUSY_BYTES else min(room, _BUSY_BYTES)
        if draft.file and draft.tallied_size < (reach := max(draft.size, draft.unchecked_size)):
            # In advance, as the job may be killed.
            disk_usage.note(draft.file[0].parent, draft.tallied_size, reach, self.cap // _EXACT_COUNTS)
            draft.tallied_size = reach
        busy = size < _BUSY_BYTES <= draft.size < room == self._segment_bytes and now - draft.opened_at < 1
        if busy and draft.file:
            draft.writer = segments.map_for_writing(*draft.file, room) or draft.writer
        if HAS_GIL and isinstance(draft.writer, mmap.mmap):
            draft.lock_free_size = room
        return True

    def _count_others(self, draft: _Draft, on_disk: bool) -> int:
        if not self.folder:
            return 0
        if not on_disk:
            return sum(len(segment) for segment in self.sealed if isinstance(segment, bytes))
        own = len(draft.writer) if isinstance(draft.writer, mmap.mmap) else draft.size
        return max(0, disk_usage.estimate(self.folder) - own)


def _fitted(text: str) -> str:
    return text[:MAX_TEXT_BYTES].encode(errors="backslashreplace").decode()


def _share(event: Event) -> float:
    if event.kind == "log":
        return _SHARES.get(event.level or "info", _ROUTINE_SHARE)
    return _SHARES.get(event.kind, _OTHER_SHARE)
