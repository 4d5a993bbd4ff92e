"""Descriptors in a process that is not ours.

A job may close descriptors that it did not open, as daemons do, and its next files then get those
numbers. So runmeter's own take high numbers, which a job reaches last, and are checked before use.
"""

import errno
import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from runmeter_common.tolerance import tolerated

F = TypeVar("F", bound=Callable[..., Any])

_HIGHEST = 8192  # the system's table grows to the highest number in use, and each fork copies it
_ROOM = 128

if sys.platform == "win32":

    def move_high(descriptor: int) -> int:
        return descriptor
else:
    import fcntl
    import resource

    def move_high(descriptor: int) -> int:
        """Give a descriptor a high number, if one is free, and return the number that it has now."""
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        limit = limit if 0 <= limit < _HIGHEST else _HIGHEST
        lowest = max(limit - _ROOM, limit // 2)
        with tolerated(OSError):
            low, descriptor = descriptor, fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, lowest)
            os.close(low)
        return descriptor


def identity(descriptor: int) -> tuple[int, int] | None:
    """What a descriptor is open on, or None if it is closed."""
    with tolerated(OSError):
        status = os.fstat(descriptor)
        return status.st_dev, status.st_ino
    return None


def open_private(path: str | Path, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _guarded(method: F) -> F:
    def guarded(file: "GuardedFile", *arguments: Any) -> Any:
        if not file.is_ours:
            raise OSError(errno.EBADF, "its descriptor was closed")
        return method(file, *arguments)

    return cast(F, guarded)


class GuardedFile(io.FileIO):
    """A path, which is created for its owner alone, or a descriptor, which is taken over.

    Once the job has closed the descriptor, `close` does nothing and any other use raises OSError.
    """

    _identity: tuple[int, int] | None = None

    def __init__(self, file: str | Path | int, mode: str = "r") -> None:
        if isinstance(file, int):
            super().__init__(move_high(file), mode)
        else:
            super().__init__(file, mode, opener=lambda path, flags: move_high(open_private(path, flags)))
        self._identity = identity(super().fileno())

    @property
    def is_ours(self) -> bool:
        return bool(self._identity) and not self.closed and identity(super().fileno()) == self._identity

    def close(self) -> None:
        if self.is_ours:
            super().close()

    fileno = _guarded(io.FileIO.fileno)
    read = _guarded(io.FileIO.read)
    readall = _guarded(io.FileIO.readall)
    readinto = _guarded(io.FileIO.readinto)
    write = _guarded(io.FileIO.write)
    seek = _guarded(io.FileIO.seek)
    truncate = _guarded(io.FileIO.truncate)
