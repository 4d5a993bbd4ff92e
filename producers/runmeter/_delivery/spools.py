"""This process's spools and shippers, one pair for each set of settings."""

import math
import os
import time
from contextlib import suppress
from pathlib import Path

from runmeter._delivery import segments
from runmeter._delivery.shipper import Shipper
from runmeter._delivery.spool import Spool
from runmeter_common.diagnostics import never_raise, warn_once
from runmeter_common.extras import MissingExtra
from runmeter_common.settings import SettingError, Settings

EXIT_WAIT_S = 1.8  # so that the whole exit takes under 2 s when the destination takes nothing
LAST_CHANCE_WAIT_S = 10
_NOWHERE = Path(os.devnull)  # as a spool's folder, it keeps events in memory

_shippers: dict[tuple[tuple[str, str], ...], Shipper] = {}


def spool_for(settings: Settings) -> Spool:
    """The same one for settings that ship alike. Raises SettingError if they name no destination."""
    shaping = ("HOME", "URL", "TOKEN", "KAFKA", "FORMAT", "SPOOL_MB", "EXIT_WAIT")
    key = tuple(sorted(item for item in settings.values.items() if item[0].startswith(shaping)))
    if key not in _shippers:
        destination = settings.destination
        try:
            folder = segments.folder_for(settings)
        except SettingError as error:
            warn_once(str(error))
            folder = _NOWHERE
        settings = settings.forgiving("FORMAT", "SPOOL_MB", "EXIT_WAIT")
        cap = int(max(settings.spool_mb, 0.1) * 2**20)
        shipper = Shipper(settings, Spool(folder, destination, cap), folder)
        # On the job's thread. Imports in the background would race with its forks, its closing of
        # descriptors and its change of user.
        with never_raise("prepare to ship events"):
            from runmeter._delivery.uploader import load_code  # too slow for `import runmeter`

            try:
                load_code(settings)
            except MissingExtra as error:
                shipper.lacks_extra = True
                warn_once(f"{error}. Until then, events wait in {folder}")
        _shippers.setdefault(key, shipper)
    return _shippers[key].spool


def drain(timeout: float) -> bool:
    """Whether every spool was shipped in time."""
    began = time.monotonic()
    drained = [shipper.drain(began, timeout) for shipper in _hurried()]
    return all(drained)


def drain_at_exit(stopping: bool = False) -> None:
    """Wait briefly, and then for as long as the destination keeps taking this job's events.

    RUNMETER_EXIT_WAIT sets a limit instead, and so does `stopping`, for a job that was told to stop.
    """
    began = time.monotonic()
    for shipper in _hurried():
        doomed = _ends_with_this_process(shipper.folder)
        usual = LAST_CHANCE_WAIT_S if doomed or shipper.spool.holds_memory else EXIT_WAIT_S
        wait, longest = usual, LAST_CHANCE_WAIT_S if stopping else math.inf
        if shipper.settings.exit_wait is not None:
            wait = longest = shipper.settings.exit_wait
        shipper.drain(began, wait, persist=doomed or wait > usual, longest=longest)
        is_lost = doomed or shipper.spool.holds_memory
        # A missing extra has had its line already.
        if (is_lost or not shipper.lacks_extra) and (count := _pending(shipper.spool)):
            place = f"wait in {shipper.folder} for the next job or `runmeter flush`"
            fate = "will be lost" if is_lost else place
            warn_once(f"{count} events are pending ({shipper.trouble or 'out of time'}) and {fate}")


def holds_memory() -> bool:
    """Whether any events are where no other process can ship them from."""
    for shipper in list(_shippers.values()):
        shipper.spool.seal()
    return any(shipper.spool.holds_memory for shipper in list(_shippers.values()))


def after_fork() -> None:
    for shipper in _shippers.values():
        shipper.after_fork()


def _hurried() -> list[Shipper]:
    """The shippers in use, all set going before any is waited for."""
    started = [shipper for shipper in list(_shippers.values()) if shipper.started]
    for shipper in started[1:]:
        shipper.hurry()
    return started


def _pending(spool: Spool) -> str | None:
    """How many events: an estimate for a large backlog, as reading it all would delay the exit."""
    sealed = list(spool.sealed)
    sample = sealed[:: len(sealed) // 20 + 1]
    count = 0
    for segment in sample:
        with suppress(OSError):
            count += segments.count_events(segments.read(segment))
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
