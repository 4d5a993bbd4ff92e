"""Declared balances, such as `read = written + rejected`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from runmeter_watch.runs import Meter, Run, fits


class Term(NamedTuple):
    text: str
    job: str | None  # a pattern for jobs of the run's tree, or None for the run itself
    meter: str  # a label, or step/label

    def total(self, tree: Sequence[Run], meters: Mapping[str, list[Meter]]) -> int | None:
        """None if there is no such meter. The first run of `tree` is its top."""
        runs = [run for run in tree if fits(run.name, self.job)] if self.job else tree[:1]
        counts = [
            meter.count
            for run in runs
            for meter in meters.get(run.run_id, ())
            if self.meter in (meter.label, meter.path)
        ]
        return sum(counts) if counts else None


class Outcome(NamedTuple):
    holds: bool | None  # None where a whole side has no meter, which is not the same as zero
    text: str


class Balance(NamedTuple):
    sides: tuple[tuple[Term, ...], ...]

    @property
    def spans_jobs(self) -> bool:
        return any(term.job for side in self.sides for term in side)

    def weigh(self, tree: Sequence[Run], meters: Mapping[str, list[Meter]], tolerance: float) -> Outcome:
        totals = {term: term.total(tree, meters) for side in self.sides for term in side}
        left_text, right_text = (
            " + ".join(f"{term.text} {_count_text(totals[term])}" for term in side) for side in self.sides
        )
        if any(all(totals[term] is None for term in side) for side in self.sides):
            return Outcome(None, f"a balance was not checked: {left_text} = {right_text}")
        left, right = (sum(totals[term] or 0 for term in side) for side in self.sides)
        gap = abs(left - right)
        return Outcome(gap <= tolerance * abs(left), f"{left_text} differs from {right_text} by {gap:,}")


def read_balance(value: Any) -> Balance:
    sides = [side.split("+") for side in value.split("=")] if isinstance(value, str) else []
    terms = [[re.fullmatch(r"(?:([^:]+):\s*)?(\S.*)", text.strip()) for text in side] for side in sides]
    if len(terms) != 2 or not all(all(side) for side in terms):
        raise ValueError('must be like "read = written + rejected"; a term is [job:][step/]label')
    return Balance(tuple(tuple(Term(term[0], term[1], term[2]) for term in side if term) for side in terms))


def _count_text(count: int | None) -> str:
    return "(no meter)" if count is None else f"{count:,}"
