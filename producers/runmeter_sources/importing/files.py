"""Files, folders, gzip and standard input."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from runmeter_common.senders import DeliveryError
from runmeter_common.settings import SettingError
from runmeter_sources.hop.folders import execution_files, holds_sampled_rows, read_execution
from runmeter_sources.importing.session import Session, ZoneClash
from runmeter_sources.parsing.cells import Unreadable
from runmeter_sources.parsing.decoding import decoder_for
from runmeter_sources.parsing.occurrences import Occurrences
from runmeter_sources.parsing.reader import Stage
from runmeter_sources.recognise import Recogniser, Unrecognised
from runmeter_sources.translation import Previous, cause_of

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

    def __init__(self, session: Session, origin: str, previous: Previous | None = None) -> None:
        self.session = session
        self.out = session.translation(origin)
        self.out.previous = previous
        self.reader = Recogniser(self.out)
        self._decoder: io.IncrementalNewlineDecoder | None = None

    def write(self, chunk: bytes, stage: Stage, *, already_sent: bool = False) -> None:
        if self._decoder is None and chunk:
            self._decoder = decoder_for(chunk, self.session.options.encoding)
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
    except (DeliveryError, SettingError, ZoneClash):
        raise  # no other input would fare better
    except UNREADABLE as error:
        session.fail(origin, getattr(error, "strerror", None) or error)
    except Exception as error:
        session.fail(origin, cause_of(error))


def unpacked(stream: io.BufferedReader) -> io.BufferedIOBase:
    return gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(GZIP_MAGIC) else stream


def read_stream(
    session: Session, origin: str, stream: io.BufferedReader, previous: Previous | None = None
) -> Occurrences:
    source, feed = unpacked(stream), Feed(session, origin, previous)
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


def is_read_whole(path: Path) -> bool:
    return starts_with(path, GZIP_MAGIC) or bool(execution_files(path)) or holds_sampled_rows(path)


def read_file(
    session: Session, path: Path, executions_read: set[tuple[Path, ...]], previous: Previous
) -> Occurrences | None:
    """The files of a Hop execution are read together, when the first of them is met."""
    if execution := execution_files(path):
        if execution not in executions_read:
            executions_read.add(execution)
            read_execution(session, execution)
    elif not holds_sampled_rows(path):
        with path.open("rb") as stream:
            return read_stream(session, str(path), stream, previous)
    return None
