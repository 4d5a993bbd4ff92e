"""Wrote the journal beside it, by failing and then failing again in a replay. Its tasks must not change."""

import dataclasses
import enum
import sys
from datetime import date
from decimal import Decimal

import runmeter


class State(enum.Enum):
    OPEN = 1


@dataclasses.dataclass
class Invoice:
    id: int
    due: date
    state: State
    lines: tuple


@runmeter.task
def fetch(day, options):
    print("executing fetch")
    return Invoice(123, day, State.OPEN, (Decimal("9.50"),))


@runmeter.task
def total(invoice):
    print("executing total")
    return sum(invoice.lines)


@runmeter.task
def send(text):
    print("executing send")
    if "fixed" not in sys.argv:
        sys.exit("no mail server")
    print(text)


@runmeter.task
def report(invoice):
    print("executing report")
    send(f"{invoice} {total(invoice)}")


with runmeter.run("invoices"):
    report(fetch(date(2027, 1, 4), {"states": {"open", "late"}, "limit": [1, 2.5, None]}))
