"""Results as JSON that gives back an equal value of the same type.

What JSON has no form for is `{"$": type, "value": ...}`. Reading calls only the constructors in
this file. It imports nothing, and builds a job's own classes without running their code.
"""

import base64
import dataclasses
import enum
import math
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import MemberDescriptorType, SimpleNamespace
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

MAX_BYTES = 256 * 2**20
MAX_VALUES = 20_000_000
MAX_DEPTH = 100

_TOO_LARGE = f"it is over {MAX_BYTES >> 20} MiB or {MAX_VALUES:,} values"
_FACTORIES: dict[Any, Any] = {
    None: None,
    **{kind.__name__: kind for kind in (list, set, dict, int, float, str, Counter)},
}
_FACTORY_NAMES = {kind: name for name, kind in _FACTORIES.items()}


class Unstorable(ValueError):
    """The value would not come back as it was."""


def _clock(value: Any) -> list[Any]:
    return [value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold]


def _from_clock(kind: Any) -> Callable[[Any], Any]:
    return lambda parts: kind.fromisoformat(parts[0]).replace(tzinfo=parts[1], fold=parts[2])


def _pairs(value: Any) -> list[list[Any]]:
    return [[key, item] for key, item in value.items()]


def _base64(value: bytes) -> str:
    return base64.b64encode(value).decode()


def _zone_key(value: ZoneInfo) -> str:
    if value.key is None:
        raise Unstorable("it holds a time zone with no name")
    return value.key


# For each type: how to make it simpler, and how to get it back.
_FORMS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    int: (hex, lambda text: int(text, 16)),
    float: (repr, float),
    str: (
        lambda text: text.encode(errors="surrogatepass"),
        lambda data: bytes.decode(data, errors="surrogatepass"),
    ),
    dict: (_pairs, dict),
    tuple: (list, tuple),
    set: (list, set),
    frozenset: (list, frozenset),
    bytes: (_base64, base64.b64decode),
    bytearray: (_base64, lambda text: bytearray(base64.b64decode(text))),
    complex: (repr, complex),
    range: (lambda value: [value.start, value.stop, value.step], lambda parts: range(*parts)),
    Decimal: (str, Decimal),
    Fraction: (lambda value: list(value.as_integer_ratio()), lambda parts: Fraction(parts[0], parts[1])),
    UUID: (str, UUID),
    date: (date.isoformat, date.fromisoformat),
    datetime: (_clock, _from_clock(datetime)),
    time: (_clock, _from_clock(time)),
    timedelta: (lambda span: [span.days, span.seconds, span.microseconds], lambda parts: timedelta(*parts)),
    timezone: (lambda zone: list(zone.__getinitargs__()), lambda parts: timezone(*parts)),
    ZoneInfo: (_zone_key, ZoneInfo),
    type(Path()): (str, Path),
    PurePosixPath: (str, PurePosixPath),
    PureWindowsPath: (str, PureWindowsPath),
    OrderedDict: (dict, OrderedDict),
    Counter: (dict, Counter),
    deque: (lambda value: [list(value), value.maxlen], lambda parts: deque(*parts)),
    defaultdict: (
        lambda value: [_FACTORY_NAMES[value.default_factory], dict(value)],
        lambda parts: defaultdict(_FACTORIES[parts[0]], parts[1]),
    ),
    SimpleNamespace: (vars, lambda members: SimpleNamespace(**members)),
}
_READERS = {kind.__name__: form[1] for kind, form in _FORMS.items()}


def encode(value: object) -> bytes:
    try:
        data = msgspec.json.encode(_Simplifier().simplify(value, 0))
    except Unstorable:
        raise
    except Exception as error:
        raise Unstorable(f"reading it raised {type(error).__name__}") from error
    if len(data) > MAX_BYTES:
        raise Unstorable(_TOO_LARGE)
    return data


def decode(data: bytes | msgspec.Raw) -> Any:
    try:
        return _restore(msgspec.json.decode(data))
    except Unstorable:
        raise
    except Exception as error:
        raise Unstorable(f"reading it raised {type(error).__name__}") from error


class _Simplifier:
    def __init__(self) -> None:
        self.values = self.characters = 0

    def simplify(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            self.characters += len(value)
            if value.isascii() or value.encode(errors="replace").decode() == value:
                return value
        elif (
            value is None
            or kind is bool
            or (kind is int and value.bit_length() < 64)
            or (kind is float and math.isfinite(value))
        ):
            return value
        if (depth := depth + 1) > MAX_DEPTH:
            raise Unstorable(f"it contains itself or is nested over {MAX_DEPTH} deep")
        self.values += len(value) if kind is list or kind is dict else 1
        if self.values > MAX_VALUES or self.characters > MAX_BYTES:
            raise Unstorable(_TOO_LARGE)
        if kind is list:
            if len(value) > 20 and (whole := _as_plain_rows(value)):
                self.characters += len(whole)
                return whole
            return [self.simplify(item, depth) for item in value]
        if kind is dict and "$" not in value and all(type(key) is str and key.isprintable() for key in value):
            return {key: self.simplify(item, depth) for key, item in value.items()}
        if form := _FORMS.get(kind):
            return {"$": kind.__name__, "value": self.simplify(form[0](value), depth)}
        name = _class_name(kind)
        if _own_class(name) is not kind:
            raise Unstorable(f"it holds a {kind.__qualname__}")
        return {"$": name, "value": self.simplify(_members(value), depth)}


def _as_plain_rows(items: list[Any]) -> msgspec.Raw | None:
    """A shortcut for scalars, or flat rows of them, that JSON holds exactly."""
    kinds = set(map(type, items))
    if kinds == {dict}:
        if "$" in (names := set().union(*items)) or set(map(type, names)) - {str}:
            return None
        kinds = set(map(type, chain.from_iterable(map(dict.values, items))))
    if kinds <= {type(None), bool, int, float, str}:
        with suppress(msgspec.DecodeError, ValueError, OverflowError):
            if msgspec.json.decode(data := msgspec.json.encode(items)) == items:
                return msgspec.Raw(data)
    return None


def render(plain: Any) -> str:
    """A stored result, decoded from JSON, much as Python would print it."""
    if type(plain) is list:
        return f"[{', '.join(map(render, plain))}]"
    if type(plain) is not dict:
        return repr(plain)
    if plain.keys() == {"$", "value"}:
        if plain["$"] == "tuple" and type(items := plain["value"]) is list:
            return f"({', '.join(map(render, items))}{',' * (len(items) == 1)})"
        return f"{str(plain['$']).rpartition(':')[2]}({render(plain['value'])})"
    return "{" + ", ".join(f"{key!r}: {render(item)}" for key, item in plain.items()) + "}"


def _restore(plain: Any) -> Any:
    if type(plain) is list:
        return [_restore(item) for item in plain]
    if type(plain) is not dict:
        return plain
    if "$" not in plain:
        return {key: _restore(item) for key, item in plain.items()}
    name, value = plain["$"], _restore(plain["value"])
    if parser := _READERS.get(name):
        return parser(value)
    if kind := _own_class(name):
        return _build(kind, value)
    raise Unstorable(f"the job has not defined or imported a dataclass, named tuple or enum {name}")


def _class_name(kind: Any) -> str:
    """The same in a worker process, where the main module goes by another name."""
    return f"{kind.__module__}:{kind.__qualname__}".replace("__mp_main__:", "__main__:")


def _own_class(name: str) -> Any:
    """Looks only in namespaces, since `getattr` on a module or class can import or run code."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        if not issubclass(type(found), type | type(sys)):
            return None
        namespace = (type if issubclass(type(found), type) else object).__getattribute__
        found = namespace(found, "__dict__").get(part)
    if not issubclass(type(found), type):
        return None
    if issubclass(found, enum.Enum):
        return found
    if found.__module__.partition(".")[0] in sys.stdlib_module_names or hasattr(found, "__del__"):
        return None
    is_plain_dataclass = dataclasses.is_dataclass(found) and found.__new__ is object.__new__
    return found if is_plain_dataclass or (issubclass(found, tuple) and hasattr(found, "_fields")) else None


def attributes(value: object) -> dict[str, Any]:
    """What an instance holds, in its dictionary and its slots."""
    held: dict[str, Any] = {}
    with suppress(AttributeError):
        held |= object.__getattribute__(value, "__dict__")
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):  # it has no value
                    held[name] = slot.__get__(value)
    return held


def _field_names(kind: Any) -> list[str]:
    return (
        list(kind._fields) if issubclass(kind, tuple) else [field.name for field in dataclasses.fields(kind)]
    )


def _members(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value if isinstance(value, enum.Flag) else value.name
    names = _field_names(type(value))
    if isinstance(value, tuple):
        return dict(zip(names, value, strict=True))
    held = attributes(value)
    held.pop("__orig_class__", None)  # left by a call such as Page[int](...)
    fields = {name: held.pop(name) if name in held else getattr(value, name) for name in names}
    return {**fields, "+": held} if held else fields


def _build(kind: Any, members: Any) -> Any:
    if issubclass(kind, enum.Enum):
        return kind(int(members)) if issubclass(kind, enum.Flag) else kind.__members__[members]
    others = members.pop("+", {})
    if sorted(members) != sorted(names := _field_names(kind)):
        raise Unstorable(f"the fields of {kind.__qualname__} have changed")
    if issubclass(kind, tuple):
        return tuple.__new__(kind, [members[name] for name in names])
    value = object.__new__(kind)
    for name, member in {**members, **others}.items():
        slot = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
        if type(slot) is MemberDescriptorType:
            slot.__set__(value, member)
        else:
            object.__getattribute__(value, "__dict__")[name] = member
    return value
