"""Read everything that was asked for, once or for as long as it keeps growing."""

import io
import os
import re
import select
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from runmeter_sources.importing import files
from runmeter_sources.importing.follow import FileFollower
from runmeter_sources.importing.rotation import Rotations, generation
from runmeter_sources.importing.session import Session
from runmeter_sources.parsing.cells import Unreadable
from runmeter_sources.parsing.reader import Stage

if TYPE_CHECKING:
    from runmeter_sources.importing.database import Database

STDIN = "-"
STDIN_NAME = "standard input"
POLL_S = 0.5
_URL = re.compile(r"[\w+:]{2,}://")


def read_all(session: Session, inputs: Sequence[str]) -> None:
    paths: list[tuple[Path, bool]] = []
    for name in inputs:
        if name == STDIN:
            with files.reporting(session, STDIN_NAME, named=True):
                files.read_stream(session, STDIN_NAME, cast(io.BufferedReader, sys.stdin.buffer))
        elif url := _database_url(name):
            with files.reporting(session, _without_password(name), named=True):
                _connect(session, url).read()
        else:
            paths += [(path, path == Path(name)) for path in files.files_under(Path(name), session.fail)]
    _read_files(session, paths)
    session.flush()


def _read_files(session: Session, paths: list[tuple[Path, bool]]) -> None:
    """Each comes with whether it was named itself. A log's files are read oldest first."""
    groups_read: set[tuple[Path, ...]] = set()
    rotations = Rotations(session.options, (path for path, _ in paths))
    for path, named in sorted(paths, key=lambda pair: (pair[0].parent, generation(pair[0]))):
        with files.reporting(session, str(path), named=named):
            counted = files.read_file(session, path, groups_read, rotations.previous(path))
            rotations.last_read = {path: counted} if counted else {}


def follow_all(session: Session, inputs: Sequence[str]) -> None:
    """Returns only when standard input ends, or when there is nothing that can be followed."""
    if STDIN in inputs:
        with files.reporting(session, STDIN_NAME, named=True):
            _follow_stdin(session)
        session.flush()
        return
    polls: list[Callable[[], None]] = []
    for name in inputs:
        if url := _database_url(name):
            with files.reporting(session, _without_password(name), named=True):
                polls.append(_poll_through_outages(_connect(session, url)))
        else:
            polls.append(FileFollower(session, Path(name)).poll)
    while polls:
        began = time.process_time()
        for poll in polls:
            poll()
        # Scanning a folder of many thousand files must not keep a core busy.
        time.sleep(min(max(POLL_S, 5 * (time.process_time() - began)), 10))


def _follow_stdin(session: Session) -> None:
    feed = files.Feed(session, STDIN_NAME)
    while chunk := os.read(sys.stdin.fileno(), files.CHUNK_BYTES):
        feed.write(chunk, Stage.MORE)
        if os.name == "nt" or not select.select([sys.stdin], [], [], POLL_S)[0]:
            feed.write(b"", Stage.QUIET)
        session.flush()
    feed.write(b"", Stage.END)


def _poll_through_outages(database: "Database") -> Callable[[], None]:
    """A database that goes away is reported once, and waited for."""
    away = False

    def poll() -> None:
        nonlocal away
        try:
            database.poll()
            away = False
        except Unreadable as error:
            if not away:
                database.session.warn(f"{database.name}: {error}; trying again")
            away = True

    return poll


def _connect(session: Session, url: str) -> "Database":
    from runmeter_sources.importing.database import Database  # SQLAlchemy is slow to load

    return Database(session, url)


def _database_url(name: str) -> str | None:
    if _URL.match(name):
        return name
    return f"sqlite:///{name}" if files.starts_with(Path(name), b"SQLite format 3\0") else None


def _without_password(url: str) -> str:
    return re.sub(r"(?<=://)([^:/@]*):.*@", r"\1:***@", url).partition("?")[0]
