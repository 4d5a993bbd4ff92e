"""Log levels: Python's, with Hop's finer ones between them."""

from runmeter._recording.values import as_text
from runmeter_common.diagnostics import warn_once
from runmeter_schemas.events import Level

RANKS: dict[Level, int] = {
    "trace": 5,
    "debug": 10,
    "detailed": 15,
    "info": 20,
    "minimal": 25,
    "warning": 30,
    "error": 40,
    "critical": 50,
}
DEFAULT_RANK = RANKS["info"]
_SPELLINGS = {"rowlevel": 5, "basic": 20, "warn": 30, "fatal": 50, "nothing": 100}
_SPELLINGS.update(RANKS.items())


def rank_of(level: str | int) -> int:
    if isinstance(level, int):
        return level
    spelling = "".join(filter(str.isalnum, as_text(level).lower()))
    if spelling.isdecimal():
        return int(spelling[:3])
    if spelling not in _SPELLINGS:
        warn_once(
            f"unknown log level {as_text(level)[:100]!r}; using info. The levels are {', '.join(RANKS)}"
        )
    return _SPELLINGS.get(spelling, DEFAULT_RANK)


def level_at(rank: int) -> Level:
    """The most severe level that `rank` reaches."""
    return next((level for level, least in reversed(RANKS.items()) if rank >= least), "trace")
