"""The named queries in `queries/`, which every interface shares.

A query's placeholders, such as `{job:Nullable(String)}`, are its parameters. Those that are Nullable
or an Array may be left out. Its first line is the question that it answers.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from clickhouse_connect.driver.binding import format_query_value

QUERIES = Path(__file__).with_name("queries")

_PLACEHOLDER = re.compile(r"\{(\w+):([A-Z][^}]*)\}")
_WRAPPER = re.compile(r"(?:Nullable|Array)\((.*)\)")
_READS = re.compile(r"(?:\s*--.*\n)*\s*(?:SELECT|WITH)\b")


class ParameterError(Exception):
    """A parameter is unknown, missing or not of its type."""


@cache
def named_queries() -> dict[str, str]:
    return {path.stem: path.read_text(encoding="utf-8") for path in sorted(QUERIES.glob("*.sql"))}


def named_query(name: str) -> str:
    return named_queries()[name]


def readable_queries() -> list[str]:
    return [name for name, sql in named_queries().items() if _READS.match(sql)]


def question_of(name: str) -> str:
    return named_query(name).partition("\n")[0].removeprefix("--").strip()


@cache
def parameter_types(name: str) -> dict[str, str]:
    return dict(_PLACEHOLDER.findall(named_query(name)))


def complete(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given values, with blanks for the optional parameters that were left out."""
    types = parameter_types(name)
    if unknown := sorted(given.keys() - types.keys()):
        raise ParameterError(f"{name} has no parameter {unknown[0]}: it takes {', '.join(types) or 'none'}")
    values = {}
    for parameter, kind in types.items():
        value = given.get(parameter)
        if value is None and not _WRAPPER.match(kind):
            raise ParameterError(f"{name} needs the parameter {parameter}")
        values[parameter] = list(value or ()) if kind.startswith("Array") else value
    return values


def parse(name: str, texts: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Parameters as a URL gives them, as values of their types. An array repeats its parameter."""
    values: dict[str, Any] = dict.fromkeys(texts)
    for parameter, kind in parameter_types(name).items():
        values[parameter] = parse_one(parameter, kind, texts.get(parameter, ()))
    return complete(name, values)


def parse_one(parameter: str, kind: str, texts: Sequence[str]) -> Any:
    items = [_value(parameter, kind, text) for text in texts]
    return items if kind.startswith("Array") else next(reversed(items), None)


def substitute(name: str, spell: Callable[[str, str], str]) -> str:
    """The query with `spell(parameter, type)` in place of each placeholder."""
    return _PLACEHOLDER.sub(lambda match: spell(match[1], match[2]), named_query(name))


def inline(name: str, values: Mapping[str, Any]) -> str:
    """The query with its values written in, to be read or run by a person."""
    return substitute(name, lambda parameter, kind: literal(values.get(parameter), kind))


def literal(value: Any, kind: str) -> str:
    if value is None or value == []:
        return f"CAST({'[]' if kind.startswith('Array') else 'NULL'} AS {kind})"
    if isinstance(value, datetime):
        return f"toDateTime64('{value.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f}', 6, 'UTC')"
    return str(format_query_value(value))


def _value(parameter: str, kind: str, text: str) -> Any:
    while inner := _WRAPPER.fullmatch(kind):
        kind = inner[1]
    try:
        if whole := re.fullmatch(r"(U?)Int(\d+)", kind):
            least = 0 if whole[1] else -(2 ** (int(whole[2]) - 1))
            most = least + 2 ** int(whole[2]) - 1
            expected = f"a whole number from {least} to {most}"
            return _within(int(text), least, most)
        if kind.startswith("Date"):
            expected = "a time such as 2027-01-04T02:00:00Z"
            moment = datetime.fromisoformat(text)
            _within(moment.year, 1901, 2250)
            moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
            return moment if kind.startswith("DateTime") else moment.date()
        if kind.startswith("Float"):
            expected = "a number"
            return float(text)
        if kind == "Bool":
            expected = "true or false"
            return {"true": True, "1": True, "false": False, "0": False}[text.lower()]
    except (ValueError, KeyError):
        raise ParameterError(f"{parameter} must be {expected}, not {text[:80]!r}") from None
    return text


def _within(number: int, least: int, most: int) -> int:
    if not least <= number <= most:
        raise ValueError(number)
    return number
