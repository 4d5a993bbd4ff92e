"""This process's spools and shippers, one pair for each set of settings."""

import math
import os
import time
from contextlib import suppress
from pathlib import Path

from runmeter._delivery import segments
from runmeter._delivery.shipper import Shipper
from runmeter._delivery.spool import Spool
from runmeter._delivery.uploader import load_code
from runmeter_common.diagnostics import never_raise, warn_once
from runmeter_common.settings import SettingError, Settings

DEFAULT_SPOOL_MB = 512
EXIT_WAIT_S = 1.8  # so that the whole exit takes under 2 s when the destination takes nothing
LAST_CHANCE_WAIT_S = 10
_NOWHERE = Path(os.devnull)  # as a spool's folder, it keeps events in memory

_shippers: dict[tuple[tuple[str, str], ...], Shipper] = {}


def spool_for(settings: Settings) -> Spool:
    shaping = ("HOME", "URL", "TOKEN", "KAFKA", "FORMAT", "SPOOL_MB", "EXIT_WAIT")
    key = tuple(sorted(item for item in settings.values.items() if item[0].startswith(shaping)))
    if key not in _shippers:
        destination = settings.destination
        try:
            folder = segments.folder_for(settings)
        except SettingError as error:
            warn_once(str(error))
            folder = _NOWHERE
        cap = int(max(_number(settings, "SPOOL_MB", DEFAULT_SPOOL_MB), 0.1) * 2**20)
        if (settings.get("FORMAT") or "json").lower() not in ("json", "avro"):
            warn_once("RUNMETER_FORMAT must be json or avro; using json")
            settings = settings.override(FORMAT="json")
        # On the job's thread. Imports in the background would race with its forks, its closing of
        # descriptors and its change of user.
        with never_raise("prepare to ship events"):
            load_code(settings)
        _shippers.setdefault(key, Shipper(settings, Spool(folder, destination, cap), folder))
    return _shippers[key].spool


def drain(timeout: float) -> bool:
    began = time.monotonic()
    drained = [one.drain(began, timeout) for one in _hurried()]
    return all(drained)


def drain_at_exit(stopping: bool = False) -> None:
    """Wait briefly, and then for as long as the destination keeps taking this job's events.

    RUNMETER_EXIT_WAIT sets a limit instead, and so does `stopping`, for a job that was told to stop.
    """
    began = time.monotonic()
    for one in _hurried():
        doomed = _ends_with_this_process(one.folder)
        usual = LAST_CHANCE_WAIT_S if doomed or one.spool.holds_memory else EXIT_WAIT_S
        wait = _number(one.settings, "EXIT_WAIT", usual)
        longest = wait if one.settings.get("EXIT_WAIT") else LAST_CHANCE_WAIT_S if stopping else math.inf
        one.drain(began, wait, persist=doomed or wait > usual, longest=longest)
        if count := _pending(one.spool):
            fate = (
                "and will be lost"
                if doomed or one.spool.holds_memory
                else f"and wait in {one.folder} for the next job or `runmeter flush`"
            )
            warn_once(f"{count} events are pending ({one.trouble or 'out of time'}) {fate}")


def holds_memory() -> bool:
    """Whether any events are where no other process can ship them from."""
    for one in list(_shippers.values()):
        one.spool.seal()
    return any(one.spool.holds_memory for one in list(_shippers.values()))


def after_fork() -> None:
    for one in _shippers.values():
        one.after_fork()


def _hurried() -> list[Shipper]:
    """Those in use, all set going before any is waited for."""
    started = [one for one in list(_shippers.values()) if one.started]
    for one in started[1:]:
        one.hurry()
    return started


def _number(settings: Settings, name: str, default: float) -> float:
    with suppress(ValueError):
        if 0 <= (number := float(settings.get(name) or default)) < 1e9:
            return number
    warn_once(f"RUNMETER_{name} must be a number of 0 or more; using {default}")
    return default


def _pending(spool: Spool) -> str | None:
    """How many events: an estimate for a large backlog, as reading it all would delay the exit."""
    sealed = list(spool.sealed)
    sample = sealed[:: len(sealed) // 20 + 1]
    count = 0
    for segment in sample:
        with suppress(OSError):
            count += segments.count_events(segment if isinstance(segment, bytes) else segments.read(segment))
    if not count:
        return None
    return f"{count:,}" if sample == sealed else f"about {count * len(sealed) // len(sample):,}"


def _ends_with_this_process(folder: Path) -> bool:
    """Whether this is a container's main program, or its child, and the folder is on no volume."""
    return (
        1 in (os.getpid(), os.getppid())
        and segments.file_system(Path("/")) == "overlay"
        and segments.file_system(folder) in ("overlay", "tmpfs")
    )
