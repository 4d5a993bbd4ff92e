"""How much of the disk a spool takes, at a cost that does not grow with its files.

A few files are counted. A longer backlog has a tally, which is an empty file whose length is the
number of blocks in use. Processes change it with no lock, so it is counted again as it grows.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from runmeter._delivery.segments import SUFFIX
from runmeter_common.tolerance import tolerated

BLOCK_BYTES = 4096
_FEW_FILES = 100
_TALLY_FILE = "tally"


def count(folder: Path) -> int:
    """The bytes in use, exactly, however long that takes."""
    return sum(_blocks_of_each(folder)) * BLOCK_BYTES


def estimate(folder: Path) -> int:
    """The bytes in use, by the tally if there are many files."""
    tally, some = folder / _TALLY_FILE, list(islice(_blocks_of_each(folder), _FEW_FILES))
    total = sum(some)
    with tolerated(OSError):
        if len(some) < _FEW_FILES:
            tally.unlink()
        elif tally.exists():
            total = max(total, tally.stat().st_size)
        else:
            tally.touch(0o600)
            os.truncate(tally, total)
    return total * BLOCK_BYTES


def note(folder: Path, before: int, after: int, recount_bytes: int = 0) -> None:
    """A file's size has changed. Count all again if that passes a multiple of `recount_bytes`."""
    with tolerated(OSError):
        old = (tally := folder / _TALLY_FILE).stat().st_size
        new = max(0, old + _blocks(after) - _blocks(before))
        if recount_bytes and new * BLOCK_BYTES // recount_bytes > old * BLOCK_BYTES // recount_bytes:
            new = max(new, count(folder) // BLOCK_BYTES)
        os.truncate(tally, new)


def _blocks(size: int) -> int:
    return -(-size // BLOCK_BYTES)


def _blocks_of_each(folder: Path) -> Iterator[int]:
    with tolerated(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(SUFFIX):
                with suppress(FileNotFoundError):
                    yield _blocks(entry.stat().st_size) or 1
