"""The types of the values in `runmeter.toml`. Each one's description tells the user what is allowed."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Annotated, Any, Generic, NamedTuple, TypeVar, get_args, get_origin
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from cronsim import CronSim, CronSimError
from msgspec import Meta

from runmeter_common.formatting import span_of
from runmeter_common.settings import SettingError

T = TypeVar("T")
S = TypeVar("S", bound=msgspec.Struct)


def matching(pattern: str, allowed: str) -> Meta:
    return Meta(pattern=rf"\A(?:{pattern})\Z", description=allowed)


def chosen_from(choices: Sequence[str]) -> Meta:
    return matching("|".join(choices), f"chosen from {', '.join(choices)}")


class Many(tuple[T, ...], Generic[T]):
    """A list, for which a single value may stand."""


class Period(timedelta):
    """Written as "1h30m", where msgspec would read a `timedelta` as "PT1H30M"."""


class Proportion(float):
    """Written as a percentage."""


class CronText(str):
    """Five fields that CronSim takes."""


class Term(NamedTuple):
    text: str
    job: str | None  # a pattern for jobs of the run's tree, or None for the run itself
    meter: str  # a label, or step/label


class Equation:
    """Two sums of meters, such as `read = written + rejected`."""

    def __init__(self, text: str) -> None:
        self.sides = [[_term(term.strip()) for term in side.split("+")] for side in text.split("=")]
        if len(self.sides) != 2:
            raise ValueError
        self.spans_jobs = any(term.job for side in self.sides for term in side)


Text = Annotated[str, Meta(pattern=r"\S", description="text in quotes, and not empty")]
Flag = Annotated[bool, Meta(description="true or false, without quotes")]
Duration = Annotated[
    Period, Meta(description='a duration from "1s" to "366d", such as "45s", "10m" or "1h30m"')
]
Zone = Annotated[tzinfo, Meta(description='a time zone, such as "Europe/Paris" or "UTC"')]
Percentage = Annotated[Proportion, Meta(description='a percentage, such as "0.5%"')]
Cron = Annotated[CronText, Meta(description='a cron schedule, such as "30 2 * * 1-5"')]
Balance = Annotated[
    Equation, Meta(description='like "read = written + rejected"; a term is [job:][step/]label')
]


def convert_table(table: object, cls: type[S], place: str = "") -> S:
    """Raises a SettingError that names the key and what is allowed, but no value, which may be a secret."""
    try:
        return _convert(table, cls)
    except msgspec.ValidationError as error:
        # If no single key is at fault, `__post_init__` refused their combination.
        raise SettingError(next(_mistakes(table, cls, place), f"{place} {error.__cause__}")) from None


def _mistakes(table: object, cls: type[msgspec.Struct], place: str) -> Iterator[str]:
    """msgspec's own messages name Python's types, and may quote the value."""
    fields = {field.name: field for field in msgspec.structs.fields(cls)}
    prefix = place and f"{place}."
    if not isinstance(table, dict):
        yield f"{place} must be a table, with the keys {', '.join(fields)}"
        return
    for key, value in table.items():
        if key not in fields:
            yield f"{prefix}{key} is not a known key; allowed: {', '.join(fields)}"
            continue
        try:
            _convert(value, fields[key].type)
        except msgspec.ValidationError as error:
            detail = f" ({cause})" if type(cause := error.__cause__) is ValueError and cause.args else ""
            yield f"{prefix}{key} must be {_description(fields[key].type)}{detail}"
    yield from (f"{prefix}{key} is required" for key in fields if fields[key].required and key not in table)


def _description(hint: object) -> str | None:
    """The outermost one in a type hint."""
    if isinstance(hint, Meta):
        return hint.description
    return next(filter(None, map(_description, reversed(get_args(hint)))), None)


def _convert(value: object, hint: type[T]) -> T:
    return msgspec.convert(value, hint, dec_hook=_decode)


def _decode(hint: Any, value: object) -> object:
    if get_origin(hint) is Many:
        return Many(
            _convert(item, *get_args(hint)) for item in (value if isinstance(value, list) else [value])
        )
    return value if type(value) is hint else _PARSERS[hint](msgspec.convert(value, str))


def _period(text: str) -> Period:
    if not (span := span_of(text)) or span > timedelta(days=366):
        raise ValueError
    return Period(span.days, span.seconds)


def _zone(text: str) -> tzinfo:
    try:
        return ZoneInfo(text)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError from None


def _proportion(text: str) -> Proportion:
    if not (match := re.fullmatch(r"(\d{1,2}(?:\.\d+)?) ?%", text)):
        raise ValueError
    return Proportion(float(match[1]) / 100)


def _cron(text: str) -> CronText:
    if len(text.split()) != 5:
        raise ValueError("it needs five fields")
    try:
        next(CronSim(text, datetime.now(UTC)))
    except (CronSimError, ValueError, StopIteration) as error:
        raise ValueError(str(error).lower() or "it never comes") from None
    return CronText(text)


def _term(text: str) -> Term:
    if not (match := re.fullmatch(r"(?:([^:]+):\s*)?(\S.*)", text)):
        raise ValueError
    return Term(text, match[1], match[2])


# Each raises ValueError, with a detail for the user or with nothing.
_PARSERS: dict[type, Callable[[str], object]] = {
    Period: _period,
    tzinfo: _zone,
    Proportion: _proportion,
    CronText: _cron,
    Equation: Equation,
}
