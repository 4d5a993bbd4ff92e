"""What a job's own history leads one to expect. All arithmetic is on a logarithmic scale."""

import math
from collections.abc import Mapping, Sequence, Set
from statistics import median
from typing import NamedTuple

DURATION = ""  # the measure that is not a meter, in milliseconds
DAYS = 42
MIN_DAYS = 5
MIN_RECENT_RUNS = 7
LASTING_DAYS = 3

Range = tuple[float, float]

_SIGMAS = 5
_TYPICAL_NOISE = 0.2
_MIN_ROWS_FACTOR = 1.5
_MIN_DURATION_FACTOR = 2
_MIN_DURATION_GAP_MS = 30_000
_MIN_PAIRS = 8
_scaled = math.asinh  # a logarithm that takes zero and negative counts


class Expectation(NamedTuple):
    usual: Range  # on the natural scale
    allowed: Range
    zero_allowed: bool
    in_every_run: bool = False

    def allows(self, value: float) -> bool:
        return self.zero_allowed if value == 0 else self.allowed[0] <= _scaled(value) <= self.allowed[1]


def expect_from_days(measure: str, days: Mapping[int, Range]) -> Expectation | None:
    """`days` has the least and greatest value at this time of day, by how many days ago. None if too few."""
    peers = [values for ago, values in days.items() if ago % 7 == 0]
    if len(days) < MIN_DAYS or not peers:
        return None
    levels = {ago: (_scaled(low) + _scaled(high)) / 2 for ago, (low, high) in sorted(days.items())}
    lows, highs = zip(*peers, strict=True)
    usual = median(lows), median(highs)
    core = _scaled(usual[0]), _scaled(usual[1])
    if len(peers) < 3:  # any of so few may itself have been the odd one
        overall = median(levels.values())
        core = min(_scaled(min(lows)), overall), max(_scaled(max(highs)), overall)
    low, high = _widened(measure, core, *_weekly_noise(levels))
    least = [low for low, _ in days.values()]
    never_empty = measure != DURATION and min(least) > 0 and min(usual[0], median(least)) >= 10
    shift = _recent_shift(levels)
    return Expectation(
        usual, (low + min(shift, 0), high + max(shift, 0)), low <= 0 <= high and not never_empty
    )


def expect_from_runs(measure: str, values: Sequence[float]) -> Expectation | None:
    """For a frequent job in its first week, going by the runs just before."""
    if len(values) < MIN_RECENT_RUNS:
        return None
    levels = [_scaled(value) for value in values]
    low, high = _widened(measure, (min(levels), max(levels)), _deviation(levels), len(levels))
    return Expectation((median(values), median(values)), (low, high), low <= 0 <= high)


class Presence(NamedTuple):
    """The measures of some runs of one day."""

    day: int
    in_every_run: Set[str]
    in_any_run: Set[str]


def in_every_run(history: Sequence[Presence]) -> set[str]:
    """The measures that every run had, or had until they vanished in the last days. Oldest first."""
    steady = set(history[0].in_every_run) if history else set()
    vanished: dict[str, int] = {}
    for runs in history:
        if vanished:
            vanished = {name: day for name, day in vanished.items() if name not in runs.in_any_run}
        vanished |= dict.fromkeys(steady - runs.in_every_run, runs.day)
        steady &= runs.in_every_run
    last_days = sorted({runs.day for runs in history})[1 - LASTING_DAYS :]
    return steady | {name for name, day in vanished.items() if day in last_days}


def _weekly_noise(levels: Mapping[int, float]) -> tuple[float, int]:
    """A standard deviation that the weekly rhythm does not inflate, and how many values it rests on."""
    changes = sorted(abs(level - levels[ago + 7]) for ago, level in levels.items() if ago + 7 in levels)
    if len(changes) < _MIN_PAIRS:
        return _deviation(list(levels.values())), len(levels)
    # Higher than the median, so that a job which is often idle for a day counts as erratic.
    return changes[len(changes) * 7 // 10] / 1.47, len(changes)


def _deviation(levels: Sequence[float]) -> float:
    middle = median(levels)
    return 1.48 * median(abs(level - middle) for level in levels)


def _recent_shift(levels: Mapping[int, float]) -> float:
    """How far the last five days have been from their own weekdays: a lasting change is the new normal."""
    shifts = []
    for ago in list(levels)[:5]:
        earlier = [levels[older] for older in range(ago + 7, DAYS + 1, 7) if older in levels]
        shifts.append(levels[ago] - median(earlier) if earlier else 0)
    return median(shifts)


def _widened(measure: str, core: Range, noise: float, evidence: int) -> Range:
    # Few values may understate the noise, so they count with two of a typical job, and widen the margin.
    noise = math.sqrt((evidence * noise**2 + 2 * _TYPICAL_NOISE**2) / (evidence + 2))
    margin = _SIGMAS * noise * (1 + (8 / evidence) ** 2)
    low, high = core
    if measure == DURATION:
        margin = max(margin, math.log(_MIN_DURATION_FACTOR))
        return (
            min(low - margin, _scaled(math.sinh(low) - _MIN_DURATION_GAP_MS)),
            max(high + margin, _scaled(math.sinh(high) + _MIN_DURATION_GAP_MS)),
        )
    # Small counts vary by chance, by about their square root.
    below, above = (
        max(margin, math.log(_MIN_ROWS_FACTOR), _SIGMAS / math.sqrt(1 + abs(math.sinh(end)))) for end in core
    )
    return low - below, high + above
