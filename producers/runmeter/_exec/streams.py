"""What is recorded of stdout and stderr, and how each is read with the least change to the program."""

import os
import select
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from runmeter._exec.directives import OutputRecorder
from runmeter._exec.lines import LineSplitter
from runmeter._exec.relay import Follower, Relay
from runmeter_common.diagnostics import never_raise

Recorded = Literal["auto", "all", "stderr", "none"]

_NEARLY_FULL_BYTES = 64 * 2**20


class Streams:
    """Make it before anything is opened, as a new file would take the number of a closed stream."""

    def __init__(self) -> None:
        self.inlets: dict[int, int] = {}  # what the program gets in place of descriptor 1 or 2
        self._relays: list[Relay] = []
        self._followers: list[Follower] = []
        self._open = [number for number in (0, 1, 2) if _is_open(number)]
        for _ in range(3 - len(self._open)):
            os.open(os.devnull, os.O_RDWR)  # not inheritable, so the program still finds it closed

    @property
    def failed(self) -> Relay | None:
        """A stream on which some of what the program wrote did not reach its destination."""
        return next((relay for relay in self._relays if relay.error), None)

    def attach(self, recorder: OutputRecorder, recorded: Recorded) -> None:
        """Begin to read. A stream that cannot be read is left to the program as it is."""
        together = {1, 2} <= set(self._open) and os.path.sameopenfile(1, 2)
        channels = {"stderr": [2]} if recorded != "none" and 2 in self._open else {}
        if recorded in ("auto", "all") and 1 in self._open:
            # Two streams into one place stay in order only if they travel together.
            channels = {"output": [1, 2]} if together and not _is_null(1) else channels | {"stdout": [1]}
        for channel, numbers in channels.items():
            with never_raise(f"record {channel}"):
                is_data = channel == "stdout" and recorded == "auto" and not (together or os.isatty(1))
                lines = LineSplitter(recorder.reader_of(channel), is_data)
                self._attach(numbers, lines, is_data, has_company=together and channel == "stderr")

    def let_go(self) -> None:
        """Close this process's copies of what the program now has, so that its closing them is noticed."""
        for number in {*self.inlets.values(), *_inherited()}:
            os.close(number)
        nowhere = os.open(os.devnull, os.O_RDWR)
        for number in (0, 1):
            os.dup2(nowhere, number)

    def finish(self, give_up: Callable[[], bool]) -> None:
        """Take the rest, once the program has ended. While a reader is stuck, `give_up` is asked."""
        for follower in self._followers:
            follower.finish()
        for relay in self._relays:
            relay.finish(give_up)

    def _attach(self, numbers: list[int], lines: LineSplitter, is_data: bool, has_company: bool) -> None:
        target = numbers[0]
        if _refuses_writes(target):
            return
        mode = os.fstat(target).st_mode
        if stat.S_ISREG(mode):
            # In a file that others write to, the program's lines could not be told from theirs.
            is_shared = has_company or _has_other_writers(target) or (_is_appended(target) and not is_data)
            if not is_shared or (_may_fill_up(target) and not has_company):
                with suppress(OSError):  # it cannot be opened for reading
                    self._followers.append(Follower(target, _next_write(target), lines))
                    return
        elif not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(target) or _is_null(target)):
            return  # only the device itself can answer a write as it does
        if sys.platform != "win32" and os.isatty(target):
            from runmeter._exec.terminal import TerminalRelay  # which Windows cannot load

            self._relays.append(TerminalRelay(target, lines))
        else:
            self._relays.append(Relay(target, lines))
        self.inlets |= dict.fromkeys(numbers, self._relays[-1].inlet)


def _is_open(number: int) -> bool:
    try:
        os.fstat(number)
    except OSError:
        return False
    return True


def _is_null(number: int) -> bool:
    with Path(os.devnull).open("wb") as nowhere:
        return os.path.sameopenfile(number, nowhere.fileno())


def _inherited() -> list[int]:
    numbers = [int(path.name) for path in Path("/dev/fd").glob("*")]
    return [number for number in numbers if number > 2 and _is_open(number) and os.get_inheritable(number)]


def _flags(number: int) -> int:
    if sys.platform == "win32":
        return os.O_WRONLY
    import fcntl

    return fcntl.fcntl(number, fcntl.F_GETFL)


def _refuses_writes(number: int) -> bool:
    """Whether it is open only for reading, or its reader has gone."""
    if sys.platform == "win32":
        return False
    poll = select.poll()
    poll.register(number, 0)
    return not _flags(number) & (os.O_WRONLY | os.O_RDWR) or bool(poll.poll(0))


def _is_appended(number: int) -> bool:
    return bool(_flags(number) & os.O_APPEND)


def _next_write(number: int) -> int:
    return os.fstat(number).st_size if _is_appended(number) else os.lseek(number, 0, os.SEEK_CUR)


def _may_fill_up(number: int) -> bool:
    """Whether a write may well fail, which the program has to see for itself."""
    if sys.platform == "win32":
        return False
    import resource

    disk = os.fstatvfs(number)
    is_limited = resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY
    return is_limited or (disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _NEARLY_FULL_BYTES)


def _has_other_writers(number: int) -> bool:
    """Whether the file is the output of any process but this one and those that are waiting for it."""
    file, waiting, pid = os.fstat(number), set(), str(os.getpid())
    with suppress(OSError):
        while pid != "0":
            waiting.add(pid)
            pid = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1].decode()
    for process in Path("/proc").glob("[0-9]*"):
        for output in ("fd/1", "fd/2"):
            with suppress(OSError):
                if process.name not in waiting and os.path.samestat((process / output).stat(), file):
                    return True
    return False
