"""Appends to a journal, from any thread or process of its run. Nothing here raises into the job."""

import io
import os
import threading
import weakref
from datetime import datetime
from pathlib import Path
from typing import Any

from runmeter._delivery.segments import set_lock
from runmeter._journal.entries import EntryType, JournalEntry, JournalParser, seal
from runmeter._journal.errors import JournalError
from runmeter._journal.folder import ChainLock
from runmeter._journal.matching import CallMatcher
from runmeter._process import hooks
from runmeter._recording.steps import BaseRun
from runmeter._recording.values import to_json
from runmeter_common.clock import utc_now
from runmeter_common.descriptors import GuardedFile
from runmeter_common.diagnostics import never_raise, warn_once
from runmeter_common.files import sync_folder
from runmeter_schemas.events import Event

_sync_data = getattr(os, "fdatasync", os.fsync)
_open: "weakref.WeakSet[JournalWriter]" = weakref.WeakSet()


class JournalWriter:
    """An open journal. Hold it with `with` to append, which first takes in what other processes wrote."""

    def __init__(self, path: Path, run: BaseRun, lock: ChainLock | None = None) -> None:
        self.path, self.run, self.lock = path, weakref.ref(run), lock
        self.in_flight: dict[int, JournalEntry] = {}
        self.halted: str | None = None
        self.last_error: str | None = None
        self.has_failed_child = self.has_ended = False
        self._parser = JournalParser(path)
        with path.open("rb") as lines:
            self.header = self._parser.header(lines)
            self.matcher = CallMatcher(self.header, self._parser.records(lines, self.header.records))
        self._file = GuardedFile(path, "r+")
        self._turn = threading.RLock()
        self._depth = 0
        self._is_listed = False  # whether the file's name is safely in its folder
        self._is_announced = lock is None
        _open.add(self)
        hooks.after_fork(_after_fork)

    @property
    def length(self) -> int:
        return self._parser.last

    def __enter__(self) -> None:
        self._turn.acquire()
        self._depth += 1
        try:
            if self._depth == 1 and not self.has_ended:
                set_lock(self._file, True, wait=True)
                if self._file.seek(0, os.SEEK_END) != self._parser.offset:
                    self._catch_up()
        except (OSError, JournalError) as error:
            self._note_gap(error)
            self.has_ended = True
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            if self._depth == 1 and not self._file.closed:
                set_lock(self._file, False)
        except OSError:
            pass
        finally:
            self._depth -= 1
            self._turn.release()

    def append(self, kind: EntryType, **fields: Any) -> int:
        """Write an entry. Returns its number, or 0 if it could not be written."""
        if self.has_ended or self._depth > 1:  # deeper, a signal's handler has interrupted an append
            return 0
        entry = JournalEntry(self.length + 1, kind, utc_now(), **fields)
        if entry.uses == self._parser.uses.get(entry.task):
            entry.uses = None
        line = seal(entry)
        try:
            self._write(line, self._parser.offset)
        except OSError as error:
            self._note_gap(error)
            entry.n = 0
        else:
            self._parser.offset, self._parser.last = self._parser.offset + len(line), entry.n
            self._parser.uses_of(entry)
            self._send_outline(entry)
        self._observe(entry)
        return entry.n

    def sync(self) -> None:
        """Wait for the disk. Call it with the journal released, so that threads wait together."""
        with never_raise("sync the journal"):
            if not self._file.closed:
                _sync_data(self._file.fileno())
            if not self._is_listed:
                sync_folder(self.path.parent)
                self._is_listed = True

    def close(self) -> None:
        with self._turn:
            self.has_ended = True
            self._file.close()

    def _write(self, data: bytes, offset: int) -> None:
        self._file.seek(offset)
        while data:
            data = data[self._file.write(data) :]

    def _catch_up(self) -> None:
        self._file.seek(self._parser.offset)
        for entry in self._parser.entries(io.BytesIO(self._file.readall())):
            self._observe(entry)
        self._file.truncate(self._parser.offset)  # what a killed worker or a full disk left unfinished

    def _observe(self, entry: JournalEntry) -> None:
        if entry.record:
            self.matcher.claim(entry.record)
        if entry.type == "start":
            self.in_flight[entry.n] = entry
            return
        started = self.in_flight.pop(entry.call, None)
        if entry.type == "error":
            self.last_error = entry.message
            self.has_failed_child |= bool(started and started.run)
            self.halted = self.halted or (entry.message if entry.halts else None)
        self.has_ended |= entry.type == "end"

    def _note_gap(self, error: Exception) -> None:
        warn_once(f"could not write to {self.path}, so a replay may repeat tasks: {error}")
        if not self.header.gaps:
            self.header.gaps = 1
            with never_raise("mark the journal as incomplete"):
                self._write(seal(self.header), 0)  # the same length, so it needs no more room

    def _send_outline(self, entry: JournalEntry) -> None:
        if not (run := self.run()) or (entry.n == 2 and entry.type == "end"):  # it called no task
            return
        emitter = run.emitter
        if not self._is_announced:
            self._is_announced = True
            emitter.emit(Event(0, _microseconds(self.header.ts), "journal", part=1, label="begin"))
        facts = {
            "task": entry.task,
            "call": entry.call,
            "traceback": entry.traceback,
            "from_run": entry.type == "reused" and entry.run,
        }
        data = to_json({name: fact for name, fact in facts.items() if fact})
        event = Event(0, _microseconds(entry.ts), "journal", step=entry.step, part=entry.n, label=entry.type)
        event.message, event.data = entry.message, data
        emitter.emit(event)

    def _after_fork(self) -> None:
        """A lock belongs to an open file, so the fork needs its own, and must not keep its parent's alive."""
        self._turn, self._depth, self._is_announced = threading.RLock(), 0, True
        if self.lock:
            self.lock.file.close()
            self.lock = None
        if not self._file.closed:
            self._file.close()
            try:
                self._file = GuardedFile(self.path, "r+")
            except OSError:
                self.has_ended = True


def _microseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6)


def _after_fork() -> None:
    for journal in _open:
        journal._after_fork()
