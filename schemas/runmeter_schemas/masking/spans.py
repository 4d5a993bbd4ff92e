"""Rules find where secrets are. Only this module changes text."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

MASK = "***"
_ROUNDS = 4


class Span(NamedTuple):
    start: int
    end: int
    quote: str = ""  # to put around the mask, where a number stood in JSON


Finder = Callable[[str], Iterable[Span]]


def masked(text: str, find: Finder, mask_for: Callable[[str], str] = lambda secret: MASK) -> str:
    """A mask can change how the text after it reads, so this looks again until nothing more is found."""
    for _ in range(_ROUNDS):
        before, text = text, replaced(text, find(text), mask_for)
        if text == before:
            break
    return text


def replaced(text: str, spans: Iterable[Span], mask_for: Callable[[str], str] = lambda secret: MASK) -> str:
    pieces, position = [], 0
    for start, end, quote in joined(spans):
        if text[start:end].strip("*"):
            pieces += [text[position:start], quote, mask_for(text[start:end]), quote]
            position = end
    return "".join([*pieces, text[position:]]) if pieces else text


def joined(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that overlap or touch made one."""
    result: list[Span] = []
    for span in sorted(spans):
        if result and span.start <= result[-1].end:
            result[-1] = result[-1]._replace(end=max(span.end, result[-1].end))
        else:
            result.append(span)
    return result


def within(spans: list[Span], start: int, end: int) -> Iterator[Span]:
    """Of joined spans, what falls in one part of the text, counted from the start of that part."""
    first = bisect_right(spans, start, key=attrgetter("end"))
    for span in spans[first : bisect_left(spans, end, key=attrgetter("start"))]:
        yield Span(max(span.start, start) - start, min(span.end, end) - start, span.quote)
