"""Files, folders, gzip and standard input."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from runmeter_common.senders import DeliveryError
from runmeter_common.settings import SettingError
from runmeter_sources.importing.session import Session, ZoneClash
from runmeter_sources.parsing.cells import Unreadable
from runmeter_sources.parsing.decoding import Lookahead, decode, decoder_for
from runmeter_sources.parsing.occurrences import Occurrences
from runmeter_sources.parsing.reader import MAX_RECORD_CHARS, Stage
from runmeter_sources.parsing.recognise import Recogniser, Unrecognised
from runmeter_sources.parsing.source import FileGroup
from runmeter_sources.parsing.translation import PreviousFile, cause_of

CHUNK_BYTES = 2**18
GZIP_MAGIC = b"\x1f\x8b"
UNREADABLE = (Unreadable, OSError, EOFError, zlib.error, UnicodeError)


def files_under(path: Path, on_error: Callable[[str, object], None] = lambda *_: None) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for folder, subfolders, names in os.walk(
        path, onerror=lambda error: on_error(error.filename, error.strerror)
    ):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        paths = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(Path.is_file, paths)


class Feed:
    """The bytes of one input, on their way to the session as events."""

    def __init__(
        self,
        session: Session,
        origin: str,
        previous: PreviousFile | None = None,
        ahead: Lookahead | None = None,
    ) -> None:
        self.session = session
        self._ahead = ahead
        self.out = session.translation(origin)
        self.out.previous = previous
        self.reader = Recogniser(self.out, session.options.catalog)
        self._decoder: io.IncrementalNewlineDecoder | None = None

    def write(self, chunk: bytes, stage: Stage, *, already_sent: bool = False) -> None:
        if self._decoder is None and chunk:
            self._decoder = decoder_for(chunk, self.session.options.encoding, self._ahead)
        self.session.tally.bytes_read += len(chunk)
        try:
            self.reader.feed(self._decoder.decode(chunk, stage is Stage.END) if self._decoder else "", stage)
        finally:
            (self.session.discard if already_sent else self.session.collect)(self.out)


@contextmanager
def reporting(session: Session, origin: str, *, named: bool) -> Iterator[None]:
    """Report an input that cannot be read, and go on. A folder may hold other files than logs."""
    try:
        yield
    except Unrecognised as error:
        if named:
            session.tally.unrecognised = True
            session.fail(origin, error)
        else:
            session.tally.skipped.append(origin)
    except (DeliveryError, SettingError, ZoneClash, ModuleNotFoundError):
        raise  # no other input would fare better
    except UNREADABLE as error:
        session.fail(origin, getattr(error, "strerror", None) or error)
    except Exception as error:
        session.fail(origin, cause_of(error))


def unpacked(stream: io.BufferedReader) -> io.BufferedIOBase:
    return gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(GZIP_MAGIC) else stream


def peek_rest(source: io.BufferedIOBase | io.FileIO) -> Generator[bytes, None, None]:
    """What is still to be read. A fault is left for the real reading to meet."""
    position = source.tell()
    try:
        with suppress(*UNREADABLE):
            yield from iter(partial(source.read, CHUNK_BYTES), b"")
    finally:
        source.seek(position)


def read_stream(
    session: Session, origin: str, stream: io.BufferedReader, previous: PreviousFile | None = None
) -> Occurrences:
    source = unpacked(stream)
    feed = Feed(session, origin, previous, partial(peek_rest, source) if stream.seekable() else None)
    # `read1` hands over what a damaged archive holds before its fault.
    while chunk := source.read1(CHUNK_BYTES):
        feed.write(chunk, Stage.MORE)
    feed.write(b"", Stage.END)
    return feed.out.occurrences


def starts_with(path: Path, magic: bytes) -> bool:
    if not os.access(path, os.R_OK) or not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(magic)) == magic


def is_read_whole(session: Session, path: Path) -> bool:
    return starts_with(path, GZIP_MAGIC) or _group_of(session, path) is not None


def read_file(
    session: Session, path: Path, groups_read: set[tuple[Path, ...]], previous: PreviousFile
) -> Occurrences | None:
    """Read a file and return its counted rows. A group of files is read when the first of them is met."""
    if not (found := _group_of(session, path)):
        with path.open("rb") as stream:
            return read_stream(session, str(path), stream, previous)
    group, members = found
    if members not in groups_read:
        groups_read.add(members)
        texts = {member: _whole_text(session, member) for member in members}
        for out in group.translate(texts, session.translation):
            session.collect(out)
    return None


def _group_of(session: Session, path: Path) -> tuple[FileGroup, tuple[Path, ...]] | None:
    for source in session.options.catalog.sources:
        if source.file_group and (members := source.file_group.members(path)) is not None:
            return source.file_group, members
    return None


def _whole_text(session: Session, path: Path) -> str:
    if path.stat().st_size > MAX_RECORD_CHARS * 4:
        raise Unreadable(f"{path.name} is over {MAX_RECORD_CHARS * 4:,} bytes")
    content = path.read_bytes()
    session.tally.bytes_read += len(content)
    return decode(content, session.options.encoding)
