"""Geometry for the bars and gauges that templates draw, in percent of their width."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from runmeter_common.formatting import json_object
from runmeter_warehouse.connection import Row

_TICK_STEPS_S = (1, 5, 15, 30, 60, 300, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400, 604_800)
MOST_TICKS = 8


class Bar(NamedTuple):
    x: float
    width: float


@dataclass
class Scale:
    start: datetime
    end: datetime

    def __post_init__(self) -> None:
        self.length = max(self.end - self.start, timedelta(milliseconds=1))

    def at(self, moment: datetime) -> float:
        return round(min(100, max(0, 100 * ((moment - self.start) / self.length))), 2)

    def bar(self, start: datetime, end: datetime) -> Bar:
        """Never too thin to see."""
        width = round(max(0.5, self.at(end) - self.at(start)), 2)
        return Bar(min(self.at(start), 100 - width), width)

    def ticks(self) -> Iterator[datetime]:
        step = next(
            (size for size in _TICK_STEPS_S if self.length.total_seconds() / size <= MOST_TICKS), None
        )
        if step:
            for number in range(
                math.ceil(self.start.timestamp() / step), int(self.end.timestamp() // step) + 1
            ):
                yield datetime.fromtimestamp(number * step, UTC)


class Band(NamedTuple):
    name: str
    limits: str
    bar: Bar


class Gauge(NamedTuple):
    bands: list[Band]
    needle: float


def gauge(meter: Row) -> Gauge | None:
    """A meter among its bands. None if it has none, or lacks the reference that they are a share of."""
    relative = meter["reference_label"] is not None or meter["reference"] is not None
    limits = [
        (name, -math.inf if pair[0] is None else pair[0], math.inf if pair[1] is None else pair[1])
        for name, pair in json_object(meter["bands"]).items()
        if isinstance(pair, list)
        and len(pair) == 2
        and all(isinstance(limit, int | float | None) for limit in pair)
    ]
    if not limits or (relative and meter["ratio"] is None):
        return None
    value = 100 * meter["ratio"] if relative else meter["count"]
    marks = [value, *(limit for _, *pair in limits for limit in pair if abs(limit) < 1e300)]
    least, most = min(0, *marks), max(marks)
    if any(high == math.inf for _, _, high in limits):  # leave room for the band with no end
        most += (most - least) / 3

    def at(number: float) -> float:
        return round(100 * (min(most, max(least, number)) - least) / ((most - least) or 1), 2)

    unit = "%" if relative else ""
    bands = [
        Band(name, _range_text(low, high, unit), Bar(at(low), round(max(0, at(high) - at(low)), 2)))
        for name, low, high in sorted(limits, key=lambda band: band[1])
    ]
    return Gauge(bands, at(value))


def _range_text(low: float, high: float, unit: str) -> str:
    if high == math.inf:
        return f"from {low:,}{unit}"
    return f"up to {high:,}{unit}" if low == -math.inf else f"{low:,} to {high:,}{unit}"
