"""Go on counting identical rows where a log was rotated. Only the names can tell such a file from a copy."""

import os
import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from runmeter_schemas.events import DeadLetter, Message
from runmeter_sources.importing import files
from runmeter_sources.importing.session import Options, Session
from runmeter_sources.parsing.occurrences import Occurrences
from runmeter_sources.parsing.translation import PreviousFile

# `log.txt.1`, `log.1.txt`, `log.txt-20260314`, `log_2026-03-14.2.txt`, and any of them with `.gz`.
_ROTATED = re.compile(
    r"(?P<stem>.+?)"
    r"(?:[-_.](?P<date>(?:\d{4}-?\d\d-?\d\d|\d{10})(?:[-_.T]?\d{1,6}){0,4})|\.(?P<number>\d{1,4}))"
    r"(?P<extension>\.[A-Za-z]\w*)?"
)


class Generation(NamedTuple):
    """Sorts a log's files together, oldest first."""

    log: str
    age: tuple[int, ...]
    may_be_export: bool = False  # `rows_20260314.csv`, which can repeat the last second of the one before


def generation(path: Path) -> Generation:
    name = path.name.removesuffix(".gz")
    if not (rotated := _ROTATED.fullmatch(name)):
        return Generation(name, (1,))
    log = rotated["stem"] + (rotated["extension"] or "")
    if rotated["number"]:
        return Generation(log, (0, -int(rotated["number"])))
    return Generation(log, (0, *map(int, re.findall(r"\d+", rotated["date"]))), bool(rotated["extension"]))


class Rotations:
    def __init__(self, options: Options, paths: Iterable[Path] = ()) -> None:
        """`paths` are the files of one import, whose older files may have been moved to another folder."""
        self.options = options
        self.last_read: dict[Path, Occurrences] = {}
        self._imported = _in_order(paths)
        self._folders: dict[Path, list[tuple[Generation, Path]]] = {}

    def previous(self, path: Path) -> PreviousFile:
        return partial(self.counted_before, path)

    def counted_before(self, path: Path, moment: str, is_own_log: bool) -> Occurrences | None:
        """The rows of the file before this one, if any can be of this moment. They are never sent."""
        if not (older := self.before(path)) or (generation(older).may_be_export and not is_own_log):
            return None
        if older in self.last_read:
            return self.last_read.pop(older)

        def previous(first: str, is_own_log: bool) -> Occurrences | None:
            return self.counted_before(older, first, is_own_log) if first == moment else None

        with suppress(*files.UNREADABLE):
            if moment.encode() in _end_of(older):
                with older.open("rb") as stream:
                    return files.read_stream(_Unsent(self.options), str(older), stream, previous)
        return None

    def before(self, path: Path) -> Path | None:
        """The file that was rotated away last before this one, whether or not it is being imported."""
        if path.parent not in self._folders:
            self._folders[path.parent] = []
            with suppress(OSError), os.scandir(path.parent) as entries:
                self._folders[path.parent] = _in_order(Path(entry) for entry in entries if entry.is_file())
        own = generation(path)
        for known in self._folders[path.parent], self._imported:
            if index := bisect_left(known, own[:2], key=lambda file: file[0][:2]):
                older, older_path = known[index - 1]
                if older.log == own.log:
                    return older_path
        return None


class _Unsent(Session):
    def deliver(self, messages: list[Message], dead_letters: list[DeadLetter], origin: str) -> None:
        pass


def _in_order(paths: Iterable[Path]) -> list[tuple[Generation, Path]]:
    return sorted((generation(path), path) for path in paths)


def _end_of(path: Path) -> bytes:
    """The last of a file's text, without the zeros of UTF-16."""
    with path.open("rb") as stream:
        if (source := files.unpacked(stream)) is stream:
            stream.seek(max(0, path.stat().st_size - 2 * files.CHUNK_BYTES))
        return b"".join(deque(iter(partial(source.read, files.CHUNK_BYTES), b""), 3)).replace(b"\0", b"")
