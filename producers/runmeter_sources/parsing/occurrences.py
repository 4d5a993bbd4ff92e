"""Identities for rows that have no id of their own: what a row says, and how often it was said before."""

import struct
from array import array
from collections import defaultdict

from xxhash import xxh3_64_intdigest

from runmeter_schemas.identity import content_number

WINDOW = 100_000  # distinct rows in each of the two dicts
_PACKED = struct.Struct("<qI")
_BUCKETS = 2**16


class Occurrences:
    """Counts identical rows, however far apart they lie.

    They bear the same time, so in a log they lie close together. Older rows are therefore kept in 12 bytes
    each, and are searched only for a row whose time is as old as they are.
    """

    def __init__(self, delivery: str = "") -> None:
        """Identical rows of different deliveries are different rows."""
        self.last_ts = 0
        self._seed = content_number(delivery) if delivery else 0
        self._recent: dict[int, int] = {}
        self._older: dict[int, int] = {}
        self._latest_ts = self._older_until = self._archived_until = 0
        self._archive = _Archive()

    def number(self, content: str, ts: int) -> int:
        """The identity of this occurrence of a row. Raises UnicodeEncodeError if it is not text."""
        number = xxh3_64_intdigest(content.encode(), self._seed) >> 1
        recent = self._recent
        self.last_ts = ts
        if ts > self._latest_ts:
            self._latest_ts = ts
        may_be_seen = number in recent or number in self._older or ts <= self._archived_until
        if may_be_seen and (
            seen := recent.get(number) or self._older.get(number) or self._archive.count(number)
        ):
            recent[number] = seen + 1
            return content_number(str(number), str(seen))
        recent[number] = 1
        if len(recent) > WINDOW:
            self._archive.add(self._older)
            self._older, self._recent = recent, {}
            self._archived_until, self._older_until = self._older_until, self._latest_ts
        return number


class _Archive:
    """Counts by number, which are indexed only once one is asked for."""

    def __init__(self) -> None:
        self._numbers, self._counts = array("q"), array("I")
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)

    def add(self, counts: dict[int, int]) -> None:
        self._numbers.fromlist(list(counts))
        self._counts.fromlist(list(counts.values()))

    def count(self, number: int) -> int:
        if self._numbers:
            for stored, count in zip(self._numbers, self._counts, strict=True):
                self._buckets[stored % _BUCKETS] += _PACKED.pack(stored, count)
            del self._numbers[:], self._counts[:]
        bucket = self._buckets[number % _BUCKETS]
        position = bucket.rfind(number.to_bytes(8, "little"))
        return _PACKED.unpack_from(bucket, position)[1] if position >= 0 else 0
