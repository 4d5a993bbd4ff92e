"""How much more memory this process may take."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_PAGE = os.sysconf("SC_PAGE_SIZE")
# By a line's controllers in /proc/self/cgroup: where its groups are, and the file with a group's limit.
_CGROUPS = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}


def free_memory(proc: Path = Path("/proc/self"), cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """In bytes: the least that the machine, its cgroups, `ulimit -d` and `ulimit -v` leave."""
    mapped = resident = data = 0
    with suppress(OSError):  # only Linux says
        mapped, resident, _, _, _, data, _ = (int(n) * _PAGE for n in (proc / "statm").read_text().split())
    rooms = [min(os.sysconf("SC_PHYS_PAGES") * _PAGE, *_cgroup_limits(proc, cgroups), 2**63) - resident]
    for kind, used in (resource.RLIMIT_DATA, data), (resource.RLIMIT_AS, mapped):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            rooms.append(limit - used)
    return min(rooms)


def _cgroup_limits(proc: Path, cgroups: Path) -> Iterator[int]:
    """Of its own groups and those above them. In a container, only the top one may be there."""
    with suppress(OSError):
        for line in (proc / "cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in _CGROUPS:
                folder, name = _CGROUPS[controllers]
                own = PurePosixPath(path.lstrip("/"))
                for group in (own, *own.parents):
                    with suppress(OSError, ValueError):  # no limit is written as "max"
                        yield int((cgroups / folder / group / name).read_text())
