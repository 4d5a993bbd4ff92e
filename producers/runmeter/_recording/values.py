"""Whatever a job hands over, as text and JSON that the server accepts."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any

import msgspec

from runmeter._process import job_secrets
from runmeter_common.diagnostics import let_through
from runmeter_schemas.fitting import clip
from runmeter_schemas.limits import MAX_JSON_DEPTH, MAX_NAME_BYTES, MAX_TEXT_BYTES
from runmeter_schemas.masking import MASK, mask, mask_command, mask_name

MAX_LINE_BYTES = MAX_TEXT_BYTES // 2  # leaves room for an event's data beside its message
MAX_DEPTH = 50
MAX_INT = 2**63 - 1
_MARGIN = 2**15  # characters read beyond a cut, to recognise a secret that crosses it
_EDGE = _MARGIN // 4  # the end of the margin, where half a secret may have gone unrecognised
_MARKER_ROOM = 40
_BLANK = bytearray(200)  # a copy of it is the quickest buffer to make
_ALWAYS_FITS = MAX_NAME_BYTES // 8  # characters, even if each is escaped


def as_text(value: object) -> str:
    """The value as a plain string. It never raises, and nor do `as_name` and `as_int`."""
    try:
        return str.__str__(str(value))
    except Exception as error:
        let_through(error)
        return f"<unprintable {type(value).__name__}>"


def as_name(value: object) -> str:
    """Valid Unicode that is short enough for a name, without the job's secrets."""
    try:
        name = value if type(value) is str else as_text(value)
        if len(name) > _ALWAYS_FITS:
            return cut(name, MAX_NAME_BYTES // 2, mask_name)
        is_safe = name.isascii() and not job_secrets.occur_in(name)
        return (name if is_safe else valid_text(job_secrets.hidden(name))) or "unnamed"
    except Exception as error:
        let_through(error)
        return "unnamed"


def as_int(value: Any) -> int | None:
    try:
        return max(-MAX_INT, min(int(value), MAX_INT))
    except Exception as error:
        let_through(error)
        return None


def interpolate(message: object, args: tuple[Any, ...]) -> str:
    """`message % args` as `logging` does it; arguments that do not fit are appended."""
    template = as_text(message)
    if not args:
        return template
    try:
        return template % (args[0] if len(args) == 1 and "%(" in template else args)
    except Exception as error:
        let_through(error)
        return " ".join(cut(as_text(part), MAX_LINE_BYTES) for part in (template, *args))


def cut(text: str, limit: int, masked: Callable[[str], str] = mask) -> str:
    """Valid Unicode of at most `limit` bytes, without the job's secrets. A long text is never copied.

    What is cut is masked first, as half a secret would no longer be recognised.
    """
    if len(text) <= 2 * (limit + _MARGIN):
        text = valid_text(job_secrets.hidden(text))
        return text if clip(text, limit) == text else clip(masked(text), limit)
    kept = (limit - _MARKER_ROOM) // 2
    ends = (text[: kept + _MARGIN], text[-kept - _MARGIN :])
    head, tail = (masked(valid_text(job_secrets.hidden(end))) for end in ends)
    if head.endswith(MASK) and len(head) <= kept:  # a secret so long that the tail may be more of it
        first, last = head.encode()[:kept], b""
    else:
        first, last = head[:-_EDGE].encode()[:kept], tail[_EDGE:].encode()[-kept:]
    marker = f" [{_size(text) - len(first) - len(last):,} bytes cut] "
    return first.decode(errors="ignore") + marker + last.decode(errors="ignore")


def _size(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(len(text[at : at + _MARGIN].encode(errors="replace")) for at in range(0, len(text), _MARGIN))


def safe_command(words: Iterable[str]) -> list[str]:
    """A command line without secrets. It goes word by word, since quoting would disguise one."""
    return mask_command([valid_text(job_secrets.hidden(word)) for word in words])


def valid_text(value: object) -> str:
    return as_text(value).encode(errors="backslashreplace").decode()


def to_json(value: object) -> str:
    """Any value as JSON text. Raises MemoryError rather than pass off a part of it as the whole."""
    try:
        _encode_into(value, buffer := _BLANK.copy())  # `_encode`, inline for the log calls
        text = buffer.decode()
        if len(text) < 2 * MAX_JSON_DEPTH or not _is_too_deep(text):
            return text
    except MemoryError:
        raise
    except Exception as error:
        let_through(error)
    return _encode(_salvage(value, ())).decode()


def _is_too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") < MAX_JSON_DEPTH:
        return False
    brackets = re.findall(r"[][{}]", job_secrets.JSON_STRING.sub("", text))
    return max(accumulate(1 if sign in "[{" else -1 for sign in brackets), default=0) >= MAX_JSON_DEPTH


def records(value: Any) -> Iterable[Any]:
    """The rows of a table or the items of a collection. Anything else is one record."""
    value = _rows(value)
    single = isinstance(value, str | bytes | Mapping) or hasattr(value, "_asdict") or _is_model(value)
    return value if isinstance(value, Iterable) and not single else [value]


def _is_model(value: object) -> bool:
    return dataclasses.is_dataclass(value) or hasattr(value, "model_dump")


def _rows(value: Any) -> Any:
    """A table or array as plain data. It is known by its methods, so that no library is imported."""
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
    # A cursor is the job's to read.
    if not isinstance(value, Iterator) and (rows := _rows(value)) is not value:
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
        if not isinstance(value, Iterator):
            value = _rows(value)
        if isinstance(value, Mapping):
            return {valid_text(key): _salvage(item, parents) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [_salvage(item, parents) for item in value]
        return msgspec.Raw(_encode(value))
    except MemoryError:
        raise
    except Exception as error:
        let_through(error)
        return valid_text(value)


def _encode(value: object) -> bytearray:
    """JSON, by way of a buffer, since msgspec's `encode` crashes the process if memory runs out."""
    _encode_into(value, buffer := _BLANK.copy())
    return buffer


_encode_into = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode_into
