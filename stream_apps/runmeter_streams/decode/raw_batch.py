"""Payloads before decoding, with where and when each came in."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

from msgspec.structs import replace

from runmeter_schemas.arrival import Arrival
from runmeter_schemas.events import DeadLetter

NATIVE = "events"  # the source of runmeter's own messages and flat events
REFUSED = "refused"  # the source of dead letters that were made elsewhere


@dataclass
class RawBatch:
    """Payloads as they arrived, in parallel lists: an object for each would cost more than decoding it."""

    payloads: Sequence[bytes]
    sources: Sequence[str]
    received_at: Sequence[int]
    arrival: Callable[[int], Arrival]  # asked only for the few that need it

    def __len__(self) -> int:
        return len(self.received_at)

    def __getitem__(self, some: slice) -> "RawBatch":
        indexes = range(len(self))[some]
        lists = self.payloads[some], self.sources[some], self.received_at[some]
        return RawBatch(*lists, lambda index: self.arrival(indexes[index]))

    def dead_letter(self, index: int, reason: str) -> DeadLetter:
        """Of one whole input."""
        arrival = self.arrival(index)
        letter = DeadLetter(arrival.origin, reason, self.payloads[index], self.sources[index])
        return retriable(letter, arrival)


def retriable(letter: DeadLetter, arrival: Arrival) -> DeadLetter:
    """With what a retry needs of its arrival. Its origin keeps apart the equal bad rows of one payload."""
    key = arrival.key and f"{letter.origin}, {arrival.at}"
    return replace(letter, arrival_key=key, position=arrival.position)


def join(parts: Sequence[RawBatch]) -> RawBatch:
    return RawBatch(
        list(chain.from_iterable(part.payloads for part in parts)),
        list(chain.from_iterable(part.sources for part in parts)),
        list(chain.from_iterable(part.received_at for part in parts)),
        arrivals(parts),
    )


def arrivals(parts: Sequence[RawBatch]) -> Callable[[int], Arrival]:
    """By an index that runs on from one part into the next."""
    starts = list(accumulate(map(len, parts), initial=0))

    def arrival(index: int) -> Arrival:
        part = bisect_right(starts, index) - 1
        return parts[part].arrival(index - starts[part])

    return arrival
