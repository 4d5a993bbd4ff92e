"""Check declared balances, such as `read = written + rejected`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from runmeter_watch.config_values import Balance, Term
from runmeter_watch.runs import MeterTotal, RunFacts, fits

Meters = Mapping[str, list[MeterTotal]]  # by run


class BalanceResult(NamedTuple):
    holds: bool | None  # None where a whole side has no meter, which is not the same as zero
    text: str


def check_balance(
    balance: Balance, tree: Sequence[RunFacts], meters: Meters, tolerance: float
) -> BalanceResult:
    """The first run of `tree` is its top."""
    totals = {term: _total(term, tree, meters) for side in balance.sides for term in side}
    left_text, right_text = (
        " + ".join(f"{term.text} {_count_text(totals[term])}" for term in side) for side in balance.sides
    )
    if any(all(totals[term] is None for term in side) for side in balance.sides):
        return BalanceResult(None, f"a balance was not checked: {left_text} = {right_text}")
    left, right = (sum(totals[term] or 0 for term in side) for side in balance.sides)
    gap = abs(left - right)
    return BalanceResult(gap <= tolerance * abs(left), f"{left_text} differs from {right_text} by {gap:,}")


def _total(term: Term, tree: Sequence[RunFacts], meters: Meters) -> int | None:
    """None if there is no such meter."""
    runs = [run for run in tree if fits(run.name, term.job)] if term.job else tree[:1]
    counts = [
        meter.count
        for run in runs
        for meter in meters.get(run.run_id, ())
        if term.meter in (meter.label, meter.path)
    ]
    return sum(counts) if counts else None


def _count_text(count: int | None) -> str:
    return "(no meter)" if count is None else f"{count:,}"
