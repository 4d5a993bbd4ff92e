"""A tool's times as microseconds since 1970."""

import re
from datetime import datetime, timedelta
from typing import Any

from runmeter_schemas.limits import MAX_TS, MIN_TS
from runmeter_sources.parsing.cells import BadRow, normalize_digits, text
from runmeter_sources.parsing.zones import EPOCH, Zone, microseconds

SECOND = 10**6
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_NUMBER = re.compile(r"\d{5,13}(?:\.\d+)?")
_ZONE_NAME = re.compile(r"\[[\w/+-]+\]$")  # Java adds it after the offset
_DATE_AND_TIME = re.compile(r"\d{1,2}:\d\d")
_YEAR_LAST = re.compile(r"\d\d?([-/.])\d\d?\1\d\d")
_SECONDS = {f":{second:02}": second * SECOND for second in range(60)}
_SLACK = 60 * SECOND  # rows of parallel threads are slightly out of order


class TimestampParser:
    """Reads times in a zone. `used` says whether any had no offset, so that the zone was assumed."""

    def __init__(self, zone: Zone, day_first: bool | None = None) -> None:
        self.zone = zone
        self.rules = zone.rules
        self.day_first = day_first
        self.used = False
        self._known: dict[str, tuple[int, int, str | None]] = {}

    def read(self, value: Any, column: str, after: int = 0) -> tuple[int, str | None]:
        """The time, and the zone if one had to be assumed. Raises BadRow.

        A time in the hour that repeats in autumn is its first pass, unless that lies before `after`.
        """
        written = value if type(value) is str else text(value)
        # The usual spelling is worked out once a minute.
        seconds = _SECONDS.get(written[16:], -1)
        key = written if seconds < 0 else written[:16]
        if (known := self._known.get(key)) is None:
            if len(self._known) > 20_000:
                self._known.clear()
            first, second, zone = self._resolve(normalize_digits(written), column)
            known = self._known[key] = first - max(seconds, 0), second - first, zone
        ts = known[0] + seconds if seconds > 0 else known[0]
        return (ts if ts + _SLACK >= after else ts + known[1]), known[2]

    def _resolve(self, written: str, column: str) -> tuple[int, int, str | None]:
        if not written:
            raise BadRow(f"{column} is empty")
        try:
            moment = self._parse(written, column)
            if moment.tzinfo:
                first = second = microseconds(moment)
            else:
                first = microseconds(moment.replace(tzinfo=self.rules))
                second = max(first, microseconds(moment.replace(tzinfo=self.rules, fold=1)))
                self.used = True
        except BadRow:
            raise
        except (ValueError, ArithmeticError):
            raise BadRow(f"{column} must be a date and time, not {written[:50]!r}") from None
        if not MIN_TS <= first <= MAX_TS:
            raise BadRow(f"{column} is {written!r}, outside the years 1970 to 2200")
        return first, second, None if moment.tzinfo else self.rules.key

    def _parse(self, written: str, column: str) -> datetime:
        if _NUMBER.fullmatch(written):
            return _from_number(written)
        if len(written) > 80 or not _DATE_AND_TIME.search(written):
            raise ValueError(written)
        written = _ZONE_NAME.sub("", written)
        try:
            return datetime.fromisoformat(written.replace("/", "-").replace("Z", "+00:00"))
        except ValueError:
            return self._parse_freely(written, column)

    def _parse_freely(self, written: str, column: str) -> datetime:
        from dateutil import parser  # optional

        def parse(day_first: bool, default: datetime = datetime(1900, 1, 1)) -> datetime:
            return parser.parse(written, default=default, dayfirst=day_first, tzinfos=self._offset)

        moment = parse(False)
        if moment != parse(False, datetime(1904, 3, 3)):
            raise ValueError("a part of the date is missing")
        if not (numeric := _YEAR_LAST.match(written)):
            if written[:4].isdigit() and written[5:7].isdigit() and int(written[5:7]) != moment.month:
                raise ValueError("no such month")
            return moment
        if self.day_first is not None:
            return parse(self.day_first)
        if numeric[1] != "." and moment != parse(True):
            raise BadRow(
                f"{column} is {written!r}, where day and month cannot be told apart: "
                "import with --day-first or --month-first, or write the year first"
            )
        return parse(True)

    def _offset(self, name: str | None, offset: int | None) -> int | None:
        """Java prints abbreviations, which mean something only within the assumed zone."""
        if name is None or offset is not None:
            return offset
        for month in (1, 7):
            probe = datetime(2025, month, 1, tzinfo=self.rules)
            if probe.tzname() == name and (shift := probe.utcoffset()) is not None:
                return int(shift.total_seconds())
        raise BadRow(f"the time zone {name} is not {self.zone.name}: give the zone with --timezone")


def _from_number(written: str) -> datetime:
    """Milliseconds or seconds since 1970, or a spreadsheet's days."""
    digits = len(written.partition(".")[0])
    if digits >= 12:
        return EPOCH + timedelta(milliseconds=float(written))
    if digits >= 9:
        return EPOCH + timedelta(seconds=float(written))
    if digits == 5 and "." in written:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(written) * 86_400))
    raise ValueError(written)
