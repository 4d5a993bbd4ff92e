"""Read TOML tables into dataclasses. A reader raises ValueError to say what is allowed."""

import dataclasses
import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, TypeVar, get_type_hints
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from runmeter_common.settings import SettingError

T = TypeVar("T")
Reader = Callable[[Any], T]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def read_table(cls: type[T], table: Any, place: str) -> T:
    """Each field of `cls` that is `Annotated` with a reader is a key. Values are never echoed."""
    hints = get_type_hints(cls, include_extras=True)
    readers = {key: hint.__metadata__[0] for key, hint in hints.items() if hasattr(hint, "__metadata__")}
    if not isinstance(table, dict):
        raise SettingError(f"{place} must be a table, with the keys {', '.join(readers)}")
    prefix = f"{place}." if place else ""
    values = {}
    for key, value in table.items():
        if key not in readers:
            raise SettingError(f"{prefix}{key} is not a known key; allowed: {', '.join(readers)}")
        try:
            values[key] = readers[key](value)
        except SettingError:
            raise
        except ValueError as error:
            raise SettingError(f"{prefix}{key} {error}") from None
    for field in dataclasses.fields(cls):  # type: ignore[arg-type]
        if field.name not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise SettingError(f"{prefix}{field.name} is required")
    try:
        return cls(**values)
    except ValueError as error:
        raise SettingError(f"{place} {error}") from None


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("must be text in quotes, and not empty")
    return value


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("must be true or false, without quotes")
    return value


def duration(value: Any) -> timedelta:
    if isinstance(value, str) and re.fullmatch(r"(\s*\d{1,6}\s*[smhd])+\s*", value, re.IGNORECASE):
        parts = re.findall(r"(\d+)\s*([smhd])", value.lower())
        seconds = sum(int(amount) * _SECONDS[unit] for amount, unit in parts)
        if 0 < seconds <= 366 * _SECONDS["d"]:
            return timedelta(seconds=seconds)
    raise ValueError('must be a duration from "1s" to "366d", such as "45s", "10m" or "1h30m"')


def zone(value: Any) -> ZoneInfo:
    try:
        return ZoneInfo(text(value))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError('must be a time zone, such as "Europe/Paris" or "UTC"') from None


def matching(pattern: str, allowed: str) -> Reader[str]:
    def read(value: Any) -> str:
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise ValueError(f"must be {allowed}")
        return value

    return read


def one_of(choices: Iterable[str]) -> Reader[str]:
    return matching("|".join(choices), f"chosen from {', '.join(choices)}")


def list_of(read: Reader[T]) -> Reader[tuple[T, ...]]:
    """A single value counts as a list of one."""
    return lambda value: tuple(map(read, value if isinstance(value, list) else [value]))


def table_of(read: Reader[T]) -> Reader[dict[str, T]]:
    def read_all(value: Any) -> dict[str, T]:
        if not isinstance(value, dict):
            raise ValueError('must be a table, such as { name = "value" }')
        return {name: read(item) for name, item in value.items()}

    return read_all


def named_tables(cls: type[T], key: str) -> Reader[dict[str, T]]:
    def read(value: Any) -> dict[str, T]:
        if not isinstance(value, dict):
            raise ValueError(f"must be tables with names, each headed [{key}.NAME]")
        return {name: read_table(cls, table, f"{key}.{name}") for name, table in value.items()}

    return read
