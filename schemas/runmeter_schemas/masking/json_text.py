"""Secrets in JSON, found by reading its tokens, so that all else stays as it was written.

The text need not be whole, and may be nested to any depth.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from runmeter_schemas.masking.commands import secret_arguments
from runmeter_schemas.masking.names import (
    Place,
    Secrecy,
    is_column,
    is_label,
    is_secret,
    secrecy_of,
    secrecy_within,
)
from runmeter_schemas.masking.spans import Span
from runmeter_schemas.patterns import pattern_of

# Repeats are in groups of 1,000, as Python 3.10's `regex` runs out of memory on millions in a row.
_IN_STRING = r"""(?:(?:[^"\\]++|\\["\\/bfnrt]|\\u[\da-fA-F]{4}){1,1000}+)*+"""
_CUT_ESCAPE = r"(?:\\(?:u[\da-fA-F]{0,3})?)?"
_TOKENS_ONLY = pattern_of(
    rf'(?:(?:"{_IN_STRING}(?:"|{_CUT_ESCAPE}\Z)|[\s\d{{}}\[\],:.+Ee-]++'
    r"|true|false|null|NaN|Infinity){1,1000}+)*+",
    re.ASCII,
)
_TOKEN = pattern_of(
    rf'"(?P<string>{_IN_STRING})(?:"(?P<names>\s*+:)?|.*)|(?P<number>-?\d[\d.eE+-]*+)|[a-zA-Z]++|[{{}}\[\]]'
)
_ONE_CHARACTER = pattern_of(r"(?is)\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|.")
_CUT_WORD = pattern_of(r"\A[a-z]{1,4}(?=[\s,\]}])|(?<=[\s,:\[])[a-z]{1,4}\Z")

# Finds the secrets in a string, given the name of its member and the string.
StringFinder = Callable[[str, str], Iterable[Span]]


class _Scalar(NamedTuple):
    name: str
    value: str
    start: int
    end: int
    is_number: bool = False


@dataclass
class _Container:
    """An array or an object."""

    inherited: Secrecy
    members: list[_Scalar] = field(default_factory=list)
    label: str = ""  # as in {"name": "DB_PASSWORD", "value": "x"}

    def name_of(self, name: str, index: int) -> str:
        if name:
            return self.label if self.label and name.lower().endswith("value") else name
        return self.members[0].value if index == 1 and not self.members[0].name else ""


def is_json(text: str) -> bool:
    """By its tokens alone."""
    return _TOKENS_ONLY.fullmatch(text) is not None


def json_spans(text: str, in_string: StringFinder, place: Place, name: str = "") -> Iterator[Span]:
    """`name` is that of the whole."""
    stack, name = [_Container(secrecy_within(name))], ""
    for token in _TOKEN.finditer(text):
        container = stack[-1]
        if (written := token["string"]) is not None:
            value = json.loads(f'"{written}"', strict=False) if "\\" in written else written
            scalar = _Scalar(name, value, *token.span("string"))
            if token["names"]:
                yield from _as_written(text, scalar, in_string("", value))
                name = value
                continue
            container.members.append(scalar)
            if is_label(name) and secrecy_of(value) > secrecy_of(container.label):
                container.label = value
        elif token["number"]:
            container.members.append(_Scalar(name, token[0], *token.span(), is_number=True))
        elif token[0] in "]}":
            yield from _secrets_of(stack.pop(), text, in_string, place)
            stack = stack or [_Container(container.inherited)]
        else:
            if token[0] in "[{":
                name = container.name_of(name, len(container.members))
                stack.append(_Container(secrecy_within(name, container.inherited)))
            container.members.append(_Scalar("", "", 0, 0))
        name = ""
    for container in stack:
        yield from _secrets_of(container, text, in_string, place)


def piece_spans(piece: str, in_string: StringFinder, name: str) -> Iterator[Span]:
    """For a piece of a record, which may start outside a string, inside one, or inside an escape."""
    whole_words = _CUT_WORD.sub(lambda word: " " * len(word[0]), piece)
    ending = piece[:5] + whole_words[5:]
    for lead, text in (("", whole_words), ('"', ending), ('"', piece), ('"\\', ending), ('"\\', piece)):
        if is_json(lead + text):
            spans = json_spans(lead + text, in_string, Place.RECORD, name)
            # What may be the end of an escape stays, or the pieces would no longer join.
            cut = re.match(r'u?[\da-fA-F]{0,4}|["\\/bfnrt]', piece) if lead else None
            first = max(1, cut.end()) if cut else 0
            yield from (
                Span(max(first, start - len(lead)), max(first, end - len(lead))) for start, end, _ in spans
            )
            return
    yield from in_string("", piece)  # it is no JSON


def _secrets_of(container: _Container, text: str, in_string: StringFinder, place: Place) -> Iterator[Span]:
    members = container.members
    is_pair = len(members) == 2 and not is_column(members[1].value)
    for index, member in enumerate(members):
        name = container.name_of(member.name, index if is_pair else 0)
        is_data = member.is_number and place is Place.RECORD
        if not is_data and is_secret(member.value, secrecy_of(name, container.inherited), place):
            yield Span(member.start, member.end, '"' if member.is_number else "")
        elif member.value and not member.is_number:
            yield from _as_written(text, member, in_string(member.name, member.value))
    words = [member for member in members if not member.name]
    for index, span in secret_arguments([word.value for word in words]):
        if not (word := words[index]).is_number:
            yield from _as_written(text, word, [span])
        elif place is not Place.RECORD:
            yield Span(word.start, word.end, '"')


def _as_written(text: str, string: _Scalar, spans: Iterable[Span]) -> Iterator[Span]:
    """From places in a string's value to places in the JSON."""
    if spans := list(spans):
        starts: range | list[int] = range(string.start, string.end + 1)
        if len(string.value) != string.end - string.start:
            starts = [found.start() for found in _ONE_CHARACTER.finditer(text, string.start, string.end)]
            starts.append(string.end)
        for start, end, quote in spans:
            yield Span(starts[start], starts[end], json.dumps(quote)[1:-1])
