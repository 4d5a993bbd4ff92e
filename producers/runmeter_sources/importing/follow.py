"""Keep up with files that grow, rotate or are rewritten."""

import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from xxhash import xxh3_64

from runmeter_sources.importing import files
from runmeter_sources.importing.checkpoints import Checkpoint
from runmeter_sources.importing.rotation import Rotations
from runmeter_sources.importing.session import Session
from runmeter_sources.parsing.occurrences import Occurrences
from runmeter_sources.parsing.reader import Stage

IDLE_S = 300  # a file that has been left alone this long is taken as finished, until it changes
SETTLE_S = 1  # for files that are read whole
MAX_OPEN = 200
CHECKPOINT_BYTES = 64 * 2**20
_OVERLAP = 256

Signature = tuple[int, ...]


def _signature(status: os.stat_result) -> Signature:
    return status.st_ino, status.st_size, status.st_mtime_ns


class _Tail:
    """An open file, which stays readable when it is renamed or deleted."""

    def __init__(
        self, session: Session, path: Path, checkpoint: Checkpoint, named: bool, renamed: Occurrences | None
    ) -> None:
        """`renamed` are the rows of the file that had this path until it was given another."""
        self.session = session
        self._renamed = renamed
        self._may_warn = named  # a folder may hold other files than logs
        self.path = path
        self.checkpoint = checkpoint
        self.file = path.open("rb", buffering=0)
        self.seen = os.fstat(self.file.fileno())
        self.opened_at = time.monotonic()
        self._start_again()
        self._resume()

    def _start_again(self) -> None:
        self.file.seek(0)
        self.feed = files.Feed(
            self.session, str(self.path), self._previous, partial(files.peek_rest, self.file)
        )
        self.digest = xxh3_64()
        self.last_bytes = b""
        self.stage = Stage.MORE

    def _previous(self, moment: str, is_own_log: bool) -> Occurrences | None:
        renamed, self._renamed = self._renamed, None
        # Once this file has itself been rotated, the one before its path is no older than it is.
        if renamed or not self.is_at_path():
            return renamed
        return Rotations(self.session.options).counted_before(self.path, moment, is_own_log)

    def is_at_path(self) -> bool:
        try:
            return os.path.samestat(self.path.stat(), self.seen)
        except OSError:
            return False

    def _resume(self) -> None:
        """Translate again, without sending, what is known to have arrived: identities depend on it."""
        saved = self.checkpoint.load()
        if not saved or _digest_of(self._chunks(saved["offset"])) != saved["digest"]:
            self.file.seek(0)
            return
        self.file.seek(0)
        for chunk in self._chunks(saved["offset"]):
            self._write(chunk, already_sent=True)

    def _chunks(self, until: int) -> Iterator[bytes]:
        while chunk := self.file.read(min(files.CHUNK_BYTES, until - self.file.tell())):
            yield chunk

    def _write(self, chunk: bytes, already_sent: bool = False) -> None:
        self.digest.update(chunk)
        self.last_bytes = (self.last_bytes + chunk[-_OVERLAP:])[-_OVERLAP:]
        self.feed.write(chunk, Stage.MORE, already_sent=already_sent)

    def poll(self, *, finish: bool = False) -> bool:
        """Read what is new, and say whether the file is finished."""
        self.file.seek(-len(self.last_bytes), os.SEEK_CUR)
        if self.file.read(len(self.last_bytes)) != self.last_bytes:  # truncated or rewritten in place
            self._start_again()
        status = self.seen = os.fstat(self.file.fileno())
        grew = False
        for chunk in self._chunks(max(status.st_size, self.file.tell())):
            self._write(chunk)
            grew = True
            if self.file.tell() % CHECKPOINT_BYTES < len(chunk):
                self._save()
                self.session.flush()
        idle = time.time() - status.st_mtime > IDLE_S or (status.st_nlink == 0 and not grew)
        stage = Stage.END if finish or idle else Stage.MORE if grew else Stage.QUIET
        if stage not in (Stage.MORE, self.stage):
            self.feed.write(b"", stage)
            if self._may_warn and self.last_bytes.endswith(b"\n") and self.feed.reader.reader is None:
                self.session.warn(f"{self.path}: nothing in it is recognised so far")
                self._may_warn = False
        if grew or stage is not self.stage:
            self._save(status if stage is Stage.END else None)
        self.stage = stage
        return stage is Stage.END

    def _save(self, finished: os.stat_result | None = None) -> None:
        self.checkpoint.save(
            offset=self.file.tell(),
            digest=self.digest.hexdigest(),
            inode=os.fstat(self.file.fileno()).st_ino,
            finished=finished and _signature(finished),
        )


def _digest_of(chunks: Iterator[bytes]) -> str:
    digest = xxh3_64()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


class FileFollower:
    def __init__(self, session: Session, root: Path) -> None:
        self.session = session
        self.root = root
        self._tails: dict[int, _Tail] = {}  # by inode
        self._finished: dict[Path, Signature] = {}
        if not root.exists():
            session.warn(f"{root}: waiting for it to appear")
        self._last_inode = self._checkpoint(root).load().get("inode")

    def _checkpoint(self, path: Path) -> Checkpoint:
        return Checkpoint(self.session, str(path.absolute()))

    def _finish_rotated_away(self) -> None:
        """The file may have been renamed, with its last rows unread, while nothing was following it."""
        inode, self._last_inode = self._last_inode, None
        for sibling in self.root.parent.glob("*") if inode else ():
            if (
                sibling.name != self.root.name
                and sibling.name.startswith(self.root.stem)
                and sibling.is_file()
                and sibling.stat().st_ino == inode
            ):
                with files.reporting(self.session, str(sibling), named=False):
                    self._read_whole(sibling, set())

    def poll(self) -> None:
        self._finish_rotated_away()
        for inode in list(self._tails):
            self._poll_tail(inode)
        groups_read: set[tuple[Path, ...]] = set()
        for path in files.files_under(self.root):
            try:
                status = path.stat()
            except OSError:
                continue
            if status.st_ino not in self._tails and self._finished.get(path) != _signature(status):
                with files.reporting(self.session, str(path), named=path == self.root):
                    self._read_changed(path, status, groups_read)
        self.session.flush()

    def _read_changed(self, path: Path, status: os.stat_result, groups_read: set[tuple[Path, ...]]) -> None:
        checkpoint, signature = self._checkpoint(path), _signature(status)
        self._finished[path] = signature
        if checkpoint.load().get("finished") == list(signature):
            return
        if not files.is_read_whole(self.session, path):
            if len(self._tails) >= MAX_OPEN:
                self._poll_tail(
                    min(self._tails, key=lambda inode: self._tails[inode].seen.st_mtime), finish=True
                )
            tail = _Tail(self.session, path, checkpoint, path == self.root, self._renamed_from(path))
            self._tails[status.st_ino] = tail
            self._poll_tail(status.st_ino)
        elif 0 <= time.time() - status.st_mtime < SETTLE_S:
            del self._finished[path]
        else:
            self._read_whole(path, groups_read)
            checkpoint.save(offset=0, digest="", finished=signature)

    def _read_whole(self, path: Path, groups_read: set[tuple[Path, ...]]) -> None:
        files.read_file(self.session, path, groups_read, Rotations(self.session.options).previous(path))

    def _renamed_from(self, path: Path) -> Occurrences | None:
        """The rows of the file that has left this path for any other name. A replaced file has no name."""
        earlier = [tail for tail in self._tails.values() if tail.path == path]
        latest = max(earlier, key=lambda tail: tail.opened_at, default=None)
        return latest.feed.out.occurrences if latest and os.fstat(latest.file.fileno()).st_nlink else None

    def _poll_tail(self, inode: int, finish: bool = False) -> None:
        tail = self._tails.pop(inode)
        with files.reporting(self.session, str(tail.path), named=tail.path == self.root):
            if not tail.poll(finish=finish):
                self._tails[inode] = tail
                return
        tail.file.close()
        if tail.path in self._finished and self._finished[tail.path][0] == inode:
            self._finished[tail.path] = _signature(tail.seen)
