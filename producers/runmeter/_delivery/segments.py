"""The files of a spool.

A segment, format 1, is lines of text. `#TAG MESSAGE` declares an emitter, as a JSON message with no
events, and `TAG EVENT` is one of its events. `! LETTER` is a dead letter, as JSON. Anything after the
last newline is to be ignored. Its writer holds a lock on it, which the system releases however that
process ends. Once unlocked it never changes, and anyone may ship and then delete it.
"""

import io
import mmap
import os
import sys
import time
import zlib
from functools import cache
from pathlib import Path

import msgspec

from runmeter_common.descriptors import GuardedFile
from runmeter_common.diagnostics import let_through
from runmeter_common.settings import Settings
from runmeter_common.tolerance import tolerated
from runmeter_schemas.events import DeadLetter

SUFFIX = ".v1"
DESTINATION_FILE = "destination"
DEAD_LETTER_TAG = b"!"
_MAP_FIXED = 0x10

Sealed = Path | bytes  # a finished segment, on the disk or in memory

if sys.platform == "win32":
    import msvcrt

    def set_lock(file: io.FileIO, held: bool, wait: bool = False) -> None:
        file.seek(2**30)  # past the data, which a lock here would make unreadable
        try:
            taking = msvcrt.LK_LOCK if wait else msvcrt.LK_NBLCK
            msvcrt.locking(file.fileno(), taking if held else msvcrt.LK_UNLCK, 1)
        finally:
            file.seek(0)
else:
    import fcntl

    def set_lock(file: io.FileIO, held: bool, wait: bool = False) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB) if held else fcntl.LOCK_UN)


def folder_for(settings: Settings) -> Path:
    """The spool's folder. Each destination has its own, so that no change of setting can redirect events."""
    destination = settings.destination
    readable = "".join(letter if letter.isalnum() else "-" for letter in destination.replace("://", "-"))
    return settings.home / "spool" / f"{readable[:60]}-{zlib.crc32(os.fsencode(destination)):08x}"


def new_name() -> str:
    """A name for a segment. Names sort by age."""
    return f"{time.time_ns():020}-{os.urandom(4).hex()}{SUFFIX}"


def create(folder: Path, destination: str) -> tuple[Path, GuardedFile]:
    """A new segment, open and locked."""
    label = folder / DESTINATION_FILE
    if not (label.exists() and label.stat().st_size):  # a full disk leaves it empty
        for private in (folder.parent.parent, folder.parent, folder):
            private.mkdir(0o700, parents=True, exist_ok=True)
        with GuardedFile(label, "w") as note:
            note.write(os.fsencode(destination))
    while True:
        path = folder / new_name()
        file = GuardedFile(path, "x+")
        # A shipper that gets to it first takes it for one that was left empty, and deletes it.
        try:
            set_lock(file, True)
        except BlockingIOError:
            file.close()
            continue
        except OSError as error:  # where there are no locks, nobody else can claim it either
            let_through(error)
        if path.exists():
            return path, file
        file.close()


def save(folder: Path, destination: str, content: bytes) -> Path:
    path, file = create(folder, destination)
    try:
        if file.write(content) != len(content):
            raise OSError(0, "the disk is full")
    except OSError:
        file.close()
        path.unlink(missing_ok=True)
        raise
    release(file)
    return path


def map_for_writing(path: Path, file: io.FileIO, size: int) -> mmap.mmap | None:
    """Memory that is the file itself, so that a line costs no system call and still outlives a kill.

    The published cost of a log call needs it: with a write for each line, a call costs twice as much.
    It is used only where space can be set aside for certain, or a full disk would crash the writer.
    """
    if sys.platform == "linux" and file_system(path.parent) in ("ext4", "xfs", "tmpfs"):
        with tolerated(OSError, ImportError):
            os.posix_fallocate(file.fileno(), 0, size)
            mapped = _map_with_no_descriptor(file, size)
            mapped.seek(file.tell())
            return mapped
    return None


def _map_with_no_descriptor(file: io.FileIO, size: int) -> mmap.mmap:
    """Python's own mapping of a file keeps a descriptor, and later closes whatever has that number.

    So the file is mapped over plain memory. The mapping holds the file's lock even if the job closes it.
    """
    import ctypes  # slow to load, so not before a run needs it

    mapped = mmap.mmap(-1, size)
    address = ctypes.addressof(ctypes.c_char.from_buffer(mapped))
    call = ctypes.CDLL(None).mmap
    call.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    call.restype = ctypes.c_void_p
    access, sharing = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
    if call(address, size, access, sharing, file.fileno(), 0) != address:
        raise OSError(0, "the file cannot be mapped")
    return mapped


@cache
def file_system(folder: Path) -> str | None:
    """The type of the mount that holds a folder, on Linux."""
    with tolerated(OSError, IndexError):
        mounts = [line.split() for line in os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines()]
        kinds = {Path(fields[1].replace("\\040", " ")): fields[2] for fields in mounts}
        folder = folder.resolve()
        return next((kinds[path] for path in (folder, *folder.parents) if path in kinds), None)
    return None


def read(segment: Sealed) -> bytes:
    if isinstance(segment, bytes):
        return segment
    with GuardedFile(segment) as file:
        return file.readall()


def claim(path: Path) -> GuardedFile | None:
    """Open and lock a segment, unless it is gone, empty, or another process is writing or shipping it."""
    try:
        file = GuardedFile(path)
    except FileNotFoundError:
        return None
    try:
        set_lock(file, True)
    except OSError:
        file.close()
        return None
    if os.fstat(file.fileno()).st_size:
        return file
    with file, tolerated(OSError):
        if sys.platform == "win32":  # which deletes only what nobody has open
            file.close()
        path.unlink()  # under the lock, so that a writer who is about to take it finds it gone
    return None


def release(file: io.FileIO) -> None:
    # Closing alone would leave the lock with any fork that shares the descriptor.
    with tolerated(OSError, ValueError), file:
        set_lock(file, False)


def names(folder: Path) -> list[str]:
    """The segments, oldest first. None, for a folder that is missing or cannot be read."""
    try:
        return sorted(name for name in os.listdir(folder) if name.endswith(SUFFIX))  # noqa: PTH208  (faster)
    except OSError:
        return []


def listing(folder: Path) -> list[Path]:
    return [folder / name for name in names(folder)]


def dead_letter_line(letter: DeadLetter) -> bytes:
    return b"%b %b\n" % (DEAD_LETTER_TAG, msgspec.json.encode(letter))


def count_events(content: bytes) -> int:
    """How many events and dead letters a segment holds."""
    return content.count(b"\n") - content.count(b"\n#") - (content.startswith(b"#") and b"\n" in content)


def has_ending(content: bytes) -> bool:
    return b'"kind":"run_end"' in content
