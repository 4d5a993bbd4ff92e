"""The values in a tool's row, however a database, JSON or a spreadsheet spells them."""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec

from runmeter_schemas.fitting import clip
from runmeter_schemas.limits import MAX_DURATION_US, MAX_NAME_BYTES, MAX_TEXT_BYTES
from runmeter_schemas.masking import mask, mask_json, mask_name

Row = Mapping[str, Any]  # keyed by `column_key`

NULLS = frozenset({"", "NULL", "null", "\\N"})
_WHOLE = re.compile(r"[-+]?\d{1,19}(?=$|[.,](?:0{1,2}|0{4,})$)")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,.'\u2019\s])\d{3}(?:\1\d{3}){0,5}")
_EXPONENT = re.compile(r"-?\d(?:\.\d{1,20})?[eE]\+?[01]?\d")  # as R writes 100000


class BadRow(ValueError):
    """A row cannot be used; the message says why."""


class Unreadable(Exception):
    """The input as a whole cannot be read, or cannot be read any further."""


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """`father_pid`, `FATHER PID` and `fatherPid` are one column."""
    return re.sub(r"[\W_]+", "", name.lower())


def text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, dict | list):
        return to_json(value)
    return "" if value is None else str(value)


def required(row: Row, column: str) -> str:
    if value := text(row.get(column_key(column))).strip():
        return value
    raise BadRow(f"{column} is empty")


def normalize_digits(value: Any) -> str:
    """A number or time in ASCII, also where it was typed in full-width characters."""
    return unicodedata.normalize("NFKC", text(value)).strip()


def integer(value: Any, column: str) -> int | None:
    if type(value) is int and abs(value) < 2**63:
        return value
    if type(value) is str and value.isdecimal() and len(value) < 19:
        return int(value)
    written = normalize_digits(value)
    if written in NULLS:
        return None
    if whole := _WHOLE.match(written):
        number = int(whole[0])
    elif re.fullmatch(r"\d{1,3}\.000", written):
        raise BadRow(f"{column} is {written!r}, which could be thousands or not: write it as plain digits")
    elif grouped := _GROUPED.fullmatch(written):
        number = int(written.replace(grouped[1], ""))
    elif _EXPONENT.fullmatch(written) and Decimal(written) % 1 == 0:
        number = int(Decimal(written))
    else:
        raise BadRow(f"{column} must be a whole number, not {written[:50]!r}")
    if abs(number) >= 2**63:
        raise BadRow(f"{column} is too large: {written}")
    return number


def count(value: Any, column: str) -> int | None:
    if type(value) is int and 0 <= value < 2**63:
        return value
    number = integer(value, column)
    if number is not None and number < 0:
        raise BadRow(f"{column} must not be negative, and is {number}")
    return number


def duration_us(milliseconds: float | None, column: str) -> int | None:
    """A clock that was set back gives a negative duration, which is no reason to lose how the run ended."""
    if milliseconds is None or milliseconds < 0:
        return None
    if not milliseconds * 1000 <= MAX_DURATION_US:
        raise BadRow(f"{column} must be a duration of under ten years")
    return round(milliseconds * 1000)


def flag(value: Any, column: str) -> bool | None:
    written = text(value).strip().lower()
    if written in ("true", "y", "yes", "t", "1", "\x01"):
        return True
    if written in ("false", "n", "no", "f", "0", "\x00"):
        return False
    if written in NULLS:
        return None
    raise BadRow(f"{column} must be true or false, not {written[:50]!r}")


def safe_text(value: str, limit: int = MAX_TEXT_BYTES) -> str:
    """Text as it may leave the host. Raises UnicodeEncodeError if any of it could not be decoded."""
    if not value.isascii():
        value.encode()
    return clip(mask(value), limit)


def name(value: Any) -> str:
    """A name as identities take it, which is before it is masked."""
    return clip(text(value).strip(), MAX_NAME_BYTES)


def safe_name(value: Any) -> str:
    """Names are keys, so only what is surely a secret is masked in them."""
    written = text(value).strip()
    return _short_name(written) if len(written) < 200 else _masked_name(written)


def _masked_name(written: str) -> str:
    written.encode()
    return clip(mask_name(written), MAX_NAME_BYTES)


_short_name = lru_cache(maxsize=4096)(_masked_name)


def to_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def decode_text(written: str) -> Any:
    """The JSON value that a text holds, or the text itself."""
    try:
        return msgspec.json.decode(written)
    except (ValueError, RecursionError):
        return written


def safe_json(value: Any) -> str:
    """JSON text with secrets masked, of any size."""
    return mask_json(to_json(value))
