"""Where journals are kept: finding, locking, deleting and archiving them."""

import gzip
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runmeter._delivery.segments import set_lock
from runmeter._journal.entries import Contents, JournalHeader, JournalParser, parse
from runmeter._journal.errors import JournalError
from runmeter_common.descriptors import GuardedFile
from runmeter_common.files import atomic_write, sync_folder
from runmeter_common.settings import Settings

SUFFIX = ".journal"
ARCHIVE = "done"


def folder_for(settings: Settings) -> Path:
    return settings.journals or settings.home / "journals"


def make_private(folder: Path) -> None:
    if not folder.is_dir():
        make_private(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def is_archived(path: Path) -> bool:
    return path.suffix == ".gz"


@contextmanager
def _lines(path: Path) -> Iterator[Iterator[bytes]]:
    try:
        with gzip.open(path) if is_archived(path) else path.open("rb") as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise JournalError(f"cannot read {path}: {error}") from error


def read(path: Path) -> Contents:
    with _lines(path) as lines:
        return parse(path, lines)


def read_header(path: Path) -> JournalHeader:
    with _lines(path) as lines:
        return JournalParser(path).header(lines)


def live_headers(folder: Path) -> Iterator[tuple[Path, JournalHeader]]:
    for path in folder.glob(f"*{SUFFIX}"):
        with suppress(JournalError):  # another run's trouble is not this one's
            yield path, read_header(path)


def find(folder: Path, run: str) -> Path | None:
    """The journal of a run, by the start of its id. A nested run is in its outermost run's journal."""
    if not re.fullmatch(r"[0-9a-f]{4,32}", run := run.strip().lower()):
        return None
    found = (
        list(folder.glob(f"{run}*{SUFFIX}"))
        or list(folder.glob(f"{ARCHIVE}/{run}*{SUFFIX}.gz"))
        or [path for path, _ in live_headers(folder) if _starts_nested_run(path, run)]
    )
    if len(found) > 1:
        raise JournalError(f"{run} could be any of {_names(found)}")
    return found[0] if found else None


def find_beneath(folder: Path, run: str) -> Path | None:
    """The journal of the job that a run started, as `runmeter exec` does."""
    found = [
        path
        for path, header in live_headers(folder)
        if len(run) >= 4 and any(above.startswith(run) for above in header.started_by)
    ]
    if len(found) > 1:
        raise JournalError(f"run {run} started several jobs, so choose one of {_names(found)}")
    return found[0] if found else None


def _names(paths: list[Path]) -> str:
    return ", ".join(sorted(path.name.partition(".")[0] for path in paths)[:10])


def _starts_nested_run(path: Path, run: str) -> bool:
    mention = f'"run":"{run}'.encode()
    with suppress(JournalError), _lines(path) as lines:
        return any(mention in line and b'"type":"start"' in line[:40] for line in lines)
    return False


def latest_attempt(folder: Path, path: Path, header: JournalHeader) -> tuple[Path, JournalHeader]:
    later = [(path, other) for path, other in live_headers(folder) if header.run in other.attempts]
    path, header = max(later, key=lambda found: len(found[1].attempts), default=(path, header))
    # Passing over a later attempt that cannot be read would repeat what it finished.
    for other in folder.glob(f"*{SUFFIX}"):
        with suppress(OSError), other.open("rb") as file:
            if other != path and header.run.encode() in file.readline():
                read_header(other)
    return path, header


def retire(folder: Path, header: JournalHeader, keep: bool) -> None:
    """Delete or archive a chain. Oldest first, so that no failure is left without its later success."""
    for run in [*header.attempts, header.run]:
        path = folder / f"{run}{SUFFIX}"
        with suppress(FileNotFoundError):
            if keep:
                _archive(path)
            path.unlink()
    if header.attempts:
        sync_folder(folder)


def _archive(path: Path) -> None:
    make_private(done := path.parent / ARCHIVE)
    with (
        path.open("rb") as source,
        atomic_write(done / f"{path.name}.gz") as file,
        gzip.GzipFile(path.name, "wb", 6, file) as compressed,
    ):
        shutil.copyfileobj(source, compressed)


class ChainLock:
    """Held on a chain of attempts, in one role. The system releases it however the process ends."""

    def __init__(self, folder: Path, chain: str, role: str) -> None:
        self.path = folder / f".{chain}.{role}"
        while True:
            self.file = GuardedFile(self.path, "a")
            try:
                set_lock(self.file, True)
                if os.path.samestat(os.fstat(self.file.fileno()), self.path.stat()):
                    return
            except FileNotFoundError:
                pass  # its last holder removed it meanwhile
            except (BlockingIOError, PermissionError):
                self.file.close()
                raise JournalError(f"run {chain} is already {role}") from None
            self.file.close()

    def close(self) -> None:
        with self.file, suppress(OSError):
            self.path.unlink()
