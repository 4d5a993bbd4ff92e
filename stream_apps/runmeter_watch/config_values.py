"""The types of the values in `runmeter.toml`. The `description` of each tells the user what is allowed.

Those that are classes parse text, and raise ValueError with a detail for the user or with nothing.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Annotated, Any, Generic, Self, TypeVar, get_args, get_origin
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from cronsim import CronSim, CronSimError

from runmeter_common.formatting import span_of
from runmeter_common.settings import SettingError

T = TypeVar("T")
S = TypeVar("S", bound=msgspec.Struct)

Text = Annotated[str, msgspec.Meta(pattern=r"\S", description="text in quotes, and not empty")]
Flag = Annotated[bool, msgspec.Meta(description="true or false, without quotes")]
Zone = Annotated[tzinfo, msgspec.Meta(description='a time zone, such as "Europe/Paris" or "UTC"')]


def matching(pattern: str, allowed: str) -> msgspec.Meta:
    return msgspec.Meta(pattern=rf"\A(?:{pattern})\Z", description=allowed)


def chosen_from(choices: Sequence[str]) -> msgspec.Meta:
    return matching("|".join(choices), f"chosen from {', '.join(choices)}")


class Many(tuple[T, ...], Generic[T]):
    """A list, for which a single value may stand."""


class Duration(timedelta):
    description = 'a duration from "1s" to "366d", such as "45s", "10m" or "1h30m"'

    def __new__(cls, text: str) -> Self:
        if not (span := span_of(text)) or span > timedelta(days=366):
            raise ValueError
        return super().__new__(cls, span.days, span.seconds)


class Percentage(float):
    description = 'a percentage, such as "0.5%"'

    def __new__(cls, text: str) -> Self:
        if not (match := re.fullmatch(r"(\d{1,2}(?:\.\d+)?) ?%", text)):
            raise ValueError
        return super().__new__(cls, float(match[1]) / 100)


class Cron(str):
    description = 'a cron schedule, such as "30 2 * * 1-5"'

    def __init__(self, text: str) -> None:
        if len(text.split()) != 5:
            raise ValueError("it needs five fields")
        try:
            next(CronSim(text, datetime.now(UTC)))
        except (CronSimError, ValueError, StopIteration) as error:
            raise ValueError(str(error).lower() or "it never comes") from None


class Term:
    def __init__(self, text: str) -> None:
        if not (match := re.fullmatch(r"(?:([^:]+):\s*)?(\S.*)", text)):
            raise ValueError
        self.text = text
        self.job: str | None = match[1]  # a pattern for jobs of the run's tree, or None for the run itself
        self.meter: str = match[2]  # a label, or step/label


class Balance:
    description = 'like "read = written + rejected"; a term is [job:][step/]label'

    def __init__(self, text: str) -> None:
        self.sides = [[Term(term.strip()) for term in side.split("+")] for side in text.split("=")]
        if len(self.sides) != 2:
            raise ValueError
        self.spans_jobs = any(term.job for side in self.sides for term in side)


def convert_table(table: object, cls: type[S], place: str = "") -> S:
    """Raises a SettingError that names the key and what is allowed, but no value, which may be a secret."""
    try:
        return msgspec.convert(table, cls, dec_hook=_decode)
    except msgspec.ValidationError as error:
        # If no single key is at fault, `__post_init__` refused their combination.
        raise SettingError(next(_mistakes(table, cls, place), f"{place} {error.__cause__}")) from None


def _decode(hint: Any, value: object) -> object:
    if get_origin(hint) is Many:
        values = value if isinstance(value, list) else [value]
        return Many(msgspec.convert(item, get_args(hint)[0], dec_hook=_decode) for item in values)
    if hint is tzinfo:
        try:
            return ZoneInfo(msgspec.convert(value, str))
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError from None
    return value if isinstance(value, hint) else hint(msgspec.convert(value, str))


def _mistakes(table: object, cls: type[msgspec.Struct], place: str) -> Iterator[str]:
    """Try key by key. msgspec's own messages name Python's types, and may quote the value."""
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
            msgspec.convert(value, fields[key].type, dec_hook=_decode)
        except msgspec.ValidationError as error:
            detail = f" ({cause})" if type(cause := error.__cause__) is ValueError and cause.args else ""
            yield f"{prefix}{key} must be {_description(fields[key].type)}{detail}"
    yield from (f"{prefix}{key} is required" for key in fields if fields[key].required and key not in table)


def _description(hint: object) -> str | None:
    """The outermost one in a type hint."""
    inner = filter(None, map(_description, reversed(get_args(hint))))
    return getattr(hint, "description", None) or next(inner, None)
