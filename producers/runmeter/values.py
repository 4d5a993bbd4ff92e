"""Whatever a job hands over, as text and JSON that the server accepts. Nothing here raises."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

import msgspec

from runmeter_schemas.fitting import clip
from runmeter_schemas.limits import MAX_NAME_BYTES, MAX_TEXT_BYTES
from runmeter_schemas.masking import mask, mask_value

MAX_LINE_BYTES = MAX_TEXT_BYTES // 2  # leaves room for an event's data beside its message
MAX_DEPTH = 50
MAX_INT = 2**63 - 1
_ALWAYS_FITS = MAX_NAME_BYTES // 8  # characters, even if each is escaped


def as_text(value: object) -> str:
    try:
        return str.__str__(str(value))
    except Exception:
        return f"<unprintable {type(value).__name__}>"


def as_name(value: object) -> str:
    name = value if type(value) is str else as_text(value)
    return (name or "unnamed") if len(name) <= _ALWAYS_FITS else cut(name, MAX_NAME_BYTES // 2)


def as_int(value: Any) -> int | None:
    try:
        return max(-MAX_INT, min(int(value), MAX_INT))
    except Exception:
        return None


def interpolate(message: object, args: tuple[Any, ...]) -> str:
    """`message % args` as `logging` does it; arguments that do not fit are appended."""
    template = as_text(message)
    if not args:
        return template
    try:
        return template % (args[0] if len(args) == 1 and "%(" in template else args)
    except Exception:
        return " ".join([template, *map(as_text, args)])


def cut(text: str, limit: int) -> str:
    """Valid Unicode of at most `limit` bytes."""
    text = valid_text(text)
    # Masked first, as half a secret would no longer be recognised.
    return text if clip(text, limit) == text else clip(mask(text), limit)


def valid_text(value: object) -> str:
    return as_text(value).encode(errors="backslashreplace").decode()


def to_json(value: object) -> str:
    try:
        return _encode(value).decode()
    except Exception:
        return _encode(_salvage(value, ())).decode()


def mask_json(text: str) -> str:
    try:
        return _encode(mask_value(_decode(text))).decode()
    except (RecursionError, ValueError):
        return to_json(mask(text))


def records(value: Any) -> Iterator[object]:
    """The rows of a table or the items of a collection. Anything else is one record."""
    value = _rows(value)
    single = isinstance(value, str | bytes | Mapping) or hasattr(value, "_asdict") or _is_model(value)
    for record in value if isinstance(value, Iterable) and not single else [value]:
        yield record._asdict() if hasattr(record, "_asdict") else record


def _is_model(value: object) -> bool:
    return dataclasses.is_dataclass(value) or hasattr(value, "model_dump")


def _rows(value: Any) -> Any:
    """Tables and arrays are known by their methods, so that none of their libraries is imported."""
    if hasattr(type(value), "iloc"):
        if value.ndim == 1:
            return value.tolist() if value.index.dtype.kind == "i" else value.to_dict()
        return (value.reset_index() if any(value.index.names) else value).to_dict("records")
    for method in ("to_dicts", "to_pylist", "to_list", "tolist"):
        if hasattr(type(value), method):
            return getattr(value, method)()
    return value


def _plain(value: Any) -> Any:
    """A stand-in for a type that JSON has no form for."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if getattr(getattr(value, "dtype", None), "kind", "") == "M" and not hasattr(value, "__len__"):
        return as_text(value)  # NumPy's own conversion gives nanoseconds
    if (rows := _rows(value)) is not value:
        return rows
    for method in ("isoformat", "model_dump"):
        if hasattr(type(value), method):
            return getattr(value, method)()
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, Mapping):
        return dict(value)
    return as_text(value)


def _salvage(value: Any, parents: tuple[int, ...]) -> Any:
    """Keeps all that can be kept of a value with cycles, odd keys or broken members."""
    if id(value) in parents or len(parents) > MAX_DEPTH:
        return "<nested too deeply>"
    parents = (*parents, id(value))
    try:
        if dataclasses.is_dataclass(value):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        value = _rows(value)
        if isinstance(value, Mapping):
            return {valid_text(key): _salvage(item, parents) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [_salvage(item, parents) for item in value]
        return msgspec.Raw(_encode(value))
    except Exception:
        return valid_text(value)


_encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode
_decode = msgspec.json.Decoder(float_hook=Decimal).decode
