"""The named queries in `queries/`, which every interface shares.

A query's placeholders, such as `{job:Nullable(String)}`, are its parameters. Those that are Nullable
or an Array may be left out. Its first line is the question that it answers.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from clickhouse_connect.driver.binding import format_query_value

from runmeter_warehouse.errors import NotFound, ParameterError

QUERIES = Path(__file__).with_name("queries")

_PLACEHOLDER = re.compile(r"\{(\w+):([A-Z][^}]*)\}")


@cache
def named_queries() -> dict[str, str]:
    return {path.stem: path.read_text(encoding="utf-8") for path in sorted(QUERIES.glob("*.sql"))}


def named_query(name: str) -> str:
    if name not in named_queries():
        raise NotFound(f"there is no query named {name!r}: /api/v1/queries lists them")
    return named_queries()[name]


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
        if value is None and not kind.startswith(("Nullable", "Array")):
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


def substitute(name: str, render: Callable[[str, str], str]) -> str:
    """The query with `render(parameter, type)` in place of each placeholder."""
    return _PLACEHOLDER.sub(lambda match: render(match[1], match[2]), named_query(name))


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
    """Not msgspec for numbers and times: it takes 1e3 as whole, and 2027 as seconds, and refuses a date."""
    with suppress(ValueError):
        if whole := re.search(r"(U?)Int(\d+)", kind):
            size = 2 ** int(whole[2])
            allowed = range(size) if whole[1] else range(-size // 2, size // 2)
            expected = f"a whole number from {allowed[0]} to {allowed[-1]}"
            if int(text) in allowed:
                return int(text)
        elif "DateTime" in kind:
            expected = "a time such as 2027-01-04T02:00:00Z"
            if 1901 <= (moment := datetime.fromisoformat(text)).year <= 2250:
                return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
        else:
            expected = "true or false"
            return msgspec.convert(text, bool, strict=False) if "Bool" in kind else text
    raise ParameterError(f"{parameter} must be {expected}, not {text[:80]!r}")
