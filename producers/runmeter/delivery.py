"""This process's spools and shippers, one pair for each set of settings."""

import os
import time
from contextlib import suppress
from pathlib import Path

from runmeter import segments, shipper
from runmeter.notices import say
from runmeter.settings import Settings
from runmeter.shipper import Shipper
from runmeter.spool import Spool

DEFAULT_SPOOL_MB = 512
EXIT_WAIT_S = 1.8  # so that the whole exit takes under 2 s
LAST_CHANCE_WAIT_S = 10

_shippers: dict[tuple[tuple[str, str], ...], Shipper] = {}


def spool_for(settings: Settings) -> Spool:
    shaping = ("HOME", "URL", "TOKEN", "KAFKA", "FORMAT", "SPOOL_MB", "EXIT_WAIT")
    key = tuple(sorted(item for item in settings.values.items() if item[0].startswith(shaping)))
    if key not in _shippers:
        folder = segments.folder_for(settings)
        cap = int(max(_number(settings, "SPOOL_MB", DEFAULT_SPOOL_MB), 0.1) * 2**20)
        if (settings.get("FORMAT") or "json").lower() not in ("json", "avro"):
            say("RUNMETER_FORMAT must be json or avro; using json")
            settings = settings.override(FORMAT="json")
        _shippers.setdefault(key, Shipper(settings, Spool(folder, settings.destination, cap), folder))
    return _shippers[key].spool


def drain(timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    drained = [one.drain(deadline - time.monotonic()) for one in _started()]
    return all(drained)


def drain_at_exit() -> None:
    began = time.monotonic()
    for one in _started():
        one.spool.seal()
        doomed = _ends_with_this_process(one.folder)
        usual = LAST_CHANCE_WAIT_S if doomed or one.spool.holds_memory else EXIT_WAIT_S
        wait = _number(one.settings, "EXIT_WAIT", usual)
        one.drain(began + wait - time.monotonic(), persist=doomed or wait > usual)
        if count := _pending(one.spool):
            fate = (
                "and will be lost"
                if doomed or one.spool.holds_memory
                else f"and wait in {one.folder} for the next job or `runmeter flush`"
            )
            say(f"{count} events are pending ({one.trouble or 'out of time'}) {fate}")


def after_fork() -> None:
    for one in _shippers.values():
        one.after_fork()


def pause_loading() -> None:
    shipper.loading.acquire(timeout=5)


def resume_loading() -> None:
    with suppress(RuntimeError):
        shipper.loading.release()


def _started() -> list[Shipper]:
    return [one for one in list(_shippers.values()) if one.started]


def _number(settings: Settings, name: str, default: float) -> float:
    with suppress(ValueError):
        if 0 <= (number := float(settings.get(name) or default)) < 1e9:
            return number
    say(f"RUNMETER_{name} must be a number of 0 or more; using {default}")
    return default


def _pending(spool: Spool) -> str | None:
    """How many events: an estimate for a large backlog, as reading it all would delay the exit."""
    sealed = list(spool.sealed)
    sample = sealed[:: len(sealed) // 20 + 1]
    count = 0
    for segment in sample:
        with suppress(OSError):
            count += segments.count_events(segment if isinstance(segment, bytes) else segment.read_bytes())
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
