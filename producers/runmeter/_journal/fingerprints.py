"""Short hashes of a task's code and arguments, which are the same in every process."""

import ast
import dataclasses
import dis
import enum
import inspect
import io
import linecache
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from pathlib import Path, PurePath
from time import time as clock
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from uuid import UUID

from xxhash import xxh3_64_hexdigest

from runmeter._journal.results import attributes
from runmeter._recording.values import valid_text

# These start a fingerprint that says less than it should.
BY_TYPE = "~"  # part of the value is a connection or the like, known only by its type
UNKNOWN = "?"  # it holds data that cannot be looked at, such as a generator's

_SCALARS = frozenset((type(None), bool, int, float, str, complex, range, Decimal, UUID, date, timedelta))
# The file name under which the job's source is parsed again, so that its warnings are not printed again.
REPARSED = "<reparsed>"

_STARTED = clock()
_INSTALLED = re.compile(r"[\\/](site|dist)-packages[\\/]")
_STREAM_PACKAGES = ("builtins", "itertools", "_csv", "csv")
# Asking any other library's object for its state might run a query or open a connection.
_DATA_PACKAGES = {
    *("builtins", "collections", "array", "fractions", "ipaddress", "datetime", "zoneinfo", "argparse"),
    *("types", "functools", "urllib", "numpy", "pandas", "polars", "pyarrow", "dateutil", "pytz"),
}


def digest(text: str) -> str:
    return xxh3_64_hexdigest(text.encode(errors="surrogatepass"))


def of_value(value: object, package: str = "", code: list[Any] | None = None) -> str:
    """A value's fingerprint. `package` is the job's own, even if it is installed among the libraries.

    The classes and functions that the value holds are added to `code`.
    """
    try:
        if type(value) in _SCALARS:
            return digest(repr(value))
        walk = Walk(package)
        fingerprint = digest(walk.describe(value))
        if code is not None:
            for _, held in walk.seen.values():
                code.append(held if issubclass(type(held), type | FunctionType | ModuleType) else type(held))
        return walk.doubt + fingerprint
    except Exception:
        return UNKNOWN


def of_parameters(params: object) -> dict[str, str]:
    """A fingerprint of each of a run's parameters, by name."""
    with suppress(Exception):  # the job's own mapping may raise
        named = params if isinstance(params, Mapping) else vars(params)
        return {valid_text(name): of_value(value) for name, value in named.items()}
    return {} if params is None else {"params": of_value(params)}


class Walk:
    def __init__(self, package: str) -> None:
        self.package = package
        self.doubt = ""
        self.seen: dict[int, tuple[str, object]] = {}  # holding each value keeps its id from being reused

    def describe(self, value: Any) -> str:
        if type(value) in _SCALARS:
            return repr(value)
        if known := self.seen.get(id(value)):
            return known[0]
        self.seen[id(value)] = "cycle", value
        text = f"<{type(value).__name__} {digest(self._contents(value))}>"
        self.seen[id(value)] = text, value
        return text

    def _contents(self, value: Any) -> str:
        kind, describe = type(value), self.describe
        if kind is list or kind is tuple:
            return self._of_sequence(value)
        if issubclass(kind, dict):
            return ",".join(sorted(f"{describe(key)}:{describe(item)}" for key, item in dict.items(value)))
        if issubclass(kind, set | frozenset):
            return ",".join(sorted(map(describe, value)))
        if issubclass(kind, bytes | bytearray | memoryview):
            return xxh3_64_hexdigest(bytes(value))
        if issubclass(kind, date | time):
            return str(value.isoformat())
        if issubclass(kind, PurePath | enum.Enum):
            return str(value)
        return self._of_object(value)

    def _of_sequence(self, items: Any) -> str:
        kinds = set(map(type, items))
        if kinds <= _SCALARS:
            return repr(items)
        # Rows, which are most of what is large, are far quicker to take all at once or by column.
        if kinds in ({tuple}, {list}) and _SCALARS.issuperset(map(type, chain.from_iterable(items))):
            return repr(items)
        if kinds == {dict} and (names := set().union(*items)) and set(map(len, items)) == {len(names)}:
            columns = (
                f"{self.describe(name)}:{self.describe([row[name] for row in items])}" for name in names
            )
            return ",".join(sorted(columns))
        return ",".join(map(self.describe, items))

    def _of_object(self, value: Any) -> str:
        kind, describe = type(value), self.describe
        package = kind.__module__.partition(".")[0]
        if issubclass(kind, type | BuiltinFunctionType | ModuleType):
            return str(value.__name__)
        if kind is FunctionType:
            return of_code(value)
        if kind is MethodType:
            return describe((value.__func__, value.__self__))
        if kind is re.Pattern:
            return describe((value.pattern, value.flags))
        if issubclass(kind, io.IOBase):
            return describe(value.getvalue() if hasattr(kind, "getvalue") else getattr(value, "name", None))
        if package in ("runmeter", "logging"):
            return ""
        if issubclass(kind, Iterator) and package in _STREAM_PACKAGES:
            raise TypeError("looking would use it up")
        if package == "builtins" and hasattr(kind, "mapping"):  # a dictionary's view
            return describe(list(value))
        if package == "pandas" and hasattr(kind, "iloc"):  # its state changes as it is read
            rows = sys.modules[package].util.hash_pandas_object(value).to_numpy().tobytes()
            return describe((rows, list(getattr(value, "columns", ()))))
        if package in _DATA_PACKAGES or issubclass(kind, tuple | list | str | int | float):
            reduced = value.__reduce_ex__(4)
            parts = (list(part) if isinstance(part, Iterator) else part for part in reduced[1:])
            return reduced if isinstance(reduced, str) else describe(list(parts))
        if hasattr(kind, "__struct_fields__"):
            return describe({name: getattr(value, name) for name in kind.__struct_fields__})
        if package == self.package or _is_own_or_a_model(kind):
            return describe(attributes(value))
        self.doubt = BY_TYPE
        return ""


def _is_own_or_a_model(kind: type) -> bool:
    if dataclasses.is_dataclass(kind) or hasattr(kind, "model_fields") or hasattr(kind, "__attrs_attrs__"):
        return True
    return is_own(kind.__module__, "")


def is_own(module: str | None, package: str, file: str | None = None) -> bool:
    """Whether a module is the job's, and no library's. `file` is for one that is not imported."""
    top = str(module).partition(".")[0]
    if top in sys.stdlib_module_names or top in ("runmeter", "runmeter_common", "runmeter_schemas"):
        return False
    loaded = sys.modules.get(str(module))
    facts = vars(loaded) if loaded and not file else {}
    file = file or facts.get("__file__") or next(iter(facts.get("__path__", ())), None)
    return top == package or (file is not None and not _INSTALLED.search(file))


def of_code(function: Any) -> str:
    """A fingerprint of the function's text, without comments, layout, docstring, annotations, decorators."""
    function = inspect.unwrap(getattr(function, "func", function))
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return _of_code(code) if code else ""


@lru_cache(maxsize=4096)
def of_loaded(code: CodeType) -> str:
    """A fingerprint of code that was loaded some time ago, whose file may have been edited since."""
    try:
        if (edited := Path(code.co_filename).stat().st_mtime) < _STARTED:
            return _of_code(code)
        namesakes = [now for now in _compiled(code.co_filename, edited) if _name_of(now) == _name_of(code)]
    except OSError:  # as in a notebook, which keeps the text of its cells
        return _of_code(code)
    loaded = _instructions(code)
    return next((_of_code(now) for now in namesakes if _instructions(now) == loaded), digest(loaded))


def _name_of(code: CodeType) -> str:
    return getattr(code, "co_qualname", code.co_name)  # which Python 3.10 lacks


@lru_cache(maxsize=32)
def _compiled(file: str, _edited: float) -> list[CodeType]:
    found = []
    with suppress(SyntaxError, ValueError):
        found.append(compile(Path(file).read_bytes(), REPARSED, "exec", dont_inherit=True))
    for code in found:
        found += [inner for inner in code.co_consts if type(inner) is CodeType]
    return [code.replace(co_filename=file) for code in found]


@lru_cache(maxsize=1024)
def _of_code(code: CodeType) -> str:
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename))
    if not (node := _definitions(source).get((code.co_name, code.co_firstlineno))):
        return digest(_instructions(code))  # a lambda, or code with no file
    for inner in ast.walk(node):
        if isinstance(inner, ast.arg):
            inner.annotation = None
    body = node.body[1:] if ast.get_docstring(node) is not None else node.body
    return digest("\n".join(map(ast.unparse, [node.args, *body])))


@lru_cache(maxsize=32)
def _definitions(source: str) -> dict[tuple[str, int], ast.FunctionDef | ast.AsyncFunctionDef]:
    try:
        tree = ast.parse(source, REPARSED)
    except (SyntaxError, ValueError):
        return {}
    return {
        (node.name, node.decorator_list[0].lineno if node.decorator_list else node.lineno): node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    }


def _instructions(code: CodeType) -> str:
    return ";".join(
        f"{op.opname} {_instructions(op.argval) if type(op.argval) is CodeType else of_value(op.argval)}"
        for op in dis.get_instructions(code)
    ) + of_value([constant for constant in code.co_consts if type(constant) is tuple])
