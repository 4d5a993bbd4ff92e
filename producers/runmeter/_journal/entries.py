"""The journal file, format 1: JSON Lines, each ending in a checksum of what precedes it on the line.

First comes the header, which is entry 1. In a replay, the records that it inherits follow, so that
every journal stands alone. Then come the numbered entries.
"""

import re
import zlib
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from runmeter._journal.errors import JournalError

FORMAT = 1
NO_RESULT = Raw()
TOP = 0  # the parent of a call that no other task made

RunId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]  # these become file names
EntryType = Literal["start", "finish", "error", "reused", "end"]
# Fingerprints of what a call depends on beside its code and arguments, by name. A line leaves them out if
# they are those of its task's line before. Empty means unknown, as in 0.1.0.
Uses = dict[str, str]

_SEAL = re.compile(rb',"crc":"([0-9a-f]{8})"}\s*\Z')
_encode = msgspec.json.Encoder().encode


class JournalHeader(Struct, omit_defaults=True):
    format: int
    gaps: int  # becomes 1, in place, once an entry could not be written
    ts: Annotated[datetime, Meta(tz=True)]
    run: RunId
    job: str
    command: list[str] = []
    command_is_masked: bool = False
    cwd: str | None = None
    started_by: list[str] = []  # the parent and root runs, in other processes
    nth: int | None = 0  # how many runs of this job come first in the process; None with another command
    params: str | None = None  # a fingerprint, where it tells this run from the one before
    parameters: dict[str, str] = {}  # a fingerprint of each
    earlier: int = 0  # how many other runs the process had already called tasks in
    keep: bool = False
    attempts: list[RunId] = []  # the earlier ones, oldest first
    records: int = 0
    reuse: list[str] = []
    rerun: list[str] = []

    @property
    def chain(self) -> str:
        return self.attempts[0] if self.attempts else self.run


class RecordedCall(Struct, omit_defaults=True, gc=False):
    """A call that an earlier attempt made. With no result, it is to run again."""

    id: int
    task: str
    step: str = ""
    parent: int = TOP
    args: dict[str, str] = {}
    code: str = ""
    uses: Uses | None = None
    run: str | None = None  # the attempt that executed it or, for a nested run, that run
    altered: list[str] = []
    spare: bool = False  # still to be reused if it is called, but no longer expected to be
    result: Raw = NO_RESULT


class JournalEntry(Struct, omit_defaults=True, gc=False):
    n: int
    type: EntryType
    ts: Annotated[datetime, Meta(tz=True)]
    task: str = ""
    step: str = ""
    call: int = 0  # the `start` that this closes
    parent: int = TOP  # the `start` of the task that made this call
    args: dict[str, str] = {}
    code: str = ""
    uses: Uses | None = None
    record: int = 0  # the record that this call takes the place of
    run: str | None = None  # a nested run that starts, or the attempt that executed a reused task
    message: str | None = None
    traceback: str | None = None
    altered: list[str] = []  # the arguments that the task changed in place
    halts: bool = False  # no task may start after this
    result: Raw = NO_RESULT


class Contents(NamedTuple):
    header: JournalHeader
    records: list[RecordedCall]
    entries: list[JournalEntry]


class _Versioned(Struct):
    format: int


S = TypeVar("S", bound=Struct)


def seal(line: JournalHeader | RecordedCall | JournalEntry) -> bytes:
    body = _encode(line)[:-1]
    return b'%b,"crc":"%08x"}\n' % (body, zlib.crc32(body))


def seal_all(header: JournalHeader, records: list[RecordedCall]) -> Iterator[bytes]:
    yield seal(header)
    latest: dict[str, Uses | None] = {}
    for record in records:
        yield seal(replace(record, uses=None) if record.uses == latest.get(record.task) else record)
        latest[record.task] = record.uses


class JournalParser:
    """Takes a journal's lines in order, all at once or as they are written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines = 0
        self.offset = 0  # where the last whole line ends
        self.uses: dict[str, Uses] = {}  # the latest of each task
        self.last = 1  # the number of the last entry

    def header(self, lines: Iterator[bytes]) -> JournalHeader:
        for line in self._whole(lines):
            if (found := self._decode(line, _Versioned).format) != FORMAT:
                raise JournalError(f"{self.path} has format {found}, which needs a newer runmeter")
            return self._decode(line, JournalHeader)
        raise JournalError(f"{self.path} is not a journal: it has no whole first line")

    def records(self, lines: Iterator[bytes], count: int) -> list[RecordedCall]:
        records = []
        for number, line in zip(range(1, count + 1), self._whole(lines), strict=False):
            records.append(record := self._decode(line, RecordedCall))
            record.uses = self.uses_of(record)
            if record.id != number or not 0 <= record.parent < number:
                raise self._damage(f"record {number} is missing or misplaced")
        if len(records) != count:
            raise self._damage(f"it holds {len(records)} of its {count} records")
        return records

    def entries(self, lines: Iterator[bytes]) -> Iterator[JournalEntry]:
        for line in self._whole(lines):
            entry = self._decode(line, JournalEntry)
            if entry.n != self.last + 1:
                raise self._damage(f"entry {entry.n} follows entry {self.last}")
            self.last, entry.uses = entry.n, self.uses_of(entry)
            yield entry

    def uses_of(self, line: RecordedCall | JournalEntry) -> Uses:
        """Call it for each line in turn."""
        if line.uses is not None:
            self.uses[line.task] = line.uses
        return self.uses.get(line.task, {})

    def _whole(self, lines: Iterator[bytes]) -> Iterator[bytes]:
        for line in lines:
            sealed = _SEAL.search(line, max(0, len(line) - 40))
            if sealed and zlib.crc32(line[: sealed.start()]) == int(sealed[1], 16):
                self.lines += 1
                self.offset += len(line)
                yield line
            # A write that was cut short has no checksum or, after a power cut, has holes.
            elif (sealed and b"\0" not in line) or any(later.strip() for later in lines):
                self.lines += 1
                raise self._damage("its checksum is wrong or missing")

    def _decode(self, line: bytes, kind: type[S]) -> S:
        try:
            return msgspec.json.decode(line, type=kind)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise self._damage(str(error)) from None

    def _damage(self, cause: str) -> JournalError:
        return JournalError(f"{self.path} is damaged at line {self.lines}: {cause}. It was left as it is")


def parse(path: Path, source: Iterable[bytes]) -> Contents:
    parser, lines = JournalParser(path), iter(source)
    header = parser.header(lines)
    return Contents(header, parser.records(lines, header.records), list(parser.entries(lines)))
