"""What a task uses beside its arguments: the functions, methods and constants of the job's own modules.

They are found from the names in its code, without running or importing anything. An attribute could be
that of any class or module in reach, so it counts for all of them.
"""

import dis
import enum
import inspect
import math
import weakref
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial, partialmethod
from io import IOBase
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from runmeter._journal import fingerprints, unloaded
from runmeter._journal.fingerprints import Walk, digest, is_own

LARGEST_CONSTANT = 10_000  # items. Anything larger is data, and would be slow to look at

_MAIN = ("__main__", "__mp_main__")  # the second is its name in a spawned worker
_PLAIN_BASES = ("builtins", "abc", "typing", "enum")  # these call none but special methods
_HOLDERS = {
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    cached_property: ("func",),
    partial: ("func", "args", "keywords"),
    partialmethod: ("func", "args", "keywords"),
}

# A skipped task does not fill the caches or advance the counters that it did before, and that is no change.
# So a name that tasks assign to is left out, and an object counts as it was when a task first used it.
_assigned: set[str] = set()
_first_seen: dict[int, tuple[Callable[[], object], str, list[Any]]] = {}


def of_task(function: Any, passed: Iterable[Any], package: str) -> dict[str, str]:
    """A fingerprint for each name. `passed` are the classes and functions among its arguments."""
    search = _Search(inspect.unwrap(function), package)
    search.pending += _describe(function, package)[1]
    for code in passed:
        if type(code) is FunctionType:  # what it encloses may differ with each call
            search.read(code)
        else:
            search.pending.append(code)
    return search.finish()


def forget_values() -> None:
    """Forget how objects were first seen. Call it once no replay in this process could need that."""
    _first_seen.clear()


class _Names(NamedTuple):
    all: frozenset[str]
    globals: frozenset[str]
    assigned: frozenset[str]
    imports: frozenset[str]  # with leading dots if relative


@lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> _Names:
    read, assigned, imports = set(), set(), set()
    instructions = [
        instruction for instruction in dis.get_instructions(code) if instruction.opname != "EXTENDED_ARG"
    ]
    for position, instruction in enumerate(instructions):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            read.add(instruction.argval)
        elif _changes_shared_state(instruction, instructions[position - 1], code):
            assigned.add(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            imports.add("." * instructions[position - 2].argval + instruction.argval)
    own = _Names(*map(frozenset, (code.co_names, read, assigned, imports)))
    inner = [
        _names_in(const)
        for const in code.co_consts
        if type(const) is CodeType and const.co_name != "__annotate__"
    ]
    return _Names(*(frozenset().union(*sets) for sets in zip(own, *inner, strict=True)))


def _changes_shared_state(now: dis.Instruction, before: dis.Instruction, code: CodeType) -> bool:
    if now.opname == "STORE_ATTR":
        return not before.argrepr.endswith("self")
    return now.opname == "STORE_GLOBAL" or (now.opname == "STORE_DEREF" and now.argval in code.co_freevars)


class _Search:
    def __init__(self, task: object, package: str) -> None:
        self._task = task  # whose defaults are among its arguments
        self.pending: list[Any] = []  # functions, classes and modules
        self._package = package
        self._visited: dict[int, Any] = {}
        self._owners: list[type | ModuleType] = []
        self._names: set[str] = set()
        self._taken: dict[tuple[str, int], Any] = {}  # holding each value keeps its id from being reused
        self._unloaded = unloaded.UnloadedModules(package)
        self._facts: defaultdict[str, set[str]] = defaultdict(set)

    def finish(self) -> dict[str, str]:
        known = -1
        while self.pending or known != len(self._names):
            while self.pending:
                self._visit(self.pending.pop())
            known = len(self._names)
            for owner in self._owners:
                self._take_members(owner)
            for name, fact in self._unloaded.definitions_of(self._names):
                self._facts[name].add(fact)
        return {name: digest(" ".join(sorted(facts))) for name, facts in sorted(self._facts.items())}

    def read(self, function: FunctionType) -> bool:
        """Take in the global names that a function uses, if it is the job's own."""
        if not self._is_own(function):
            return False
        names, scope = _names_in(function.__code__), function.__globals__
        self._names |= names.all
        _assigned.update(names.assigned)
        for name in sorted(names.globals & scope.keys()):
            self._take(scope.get("__name__"), name, scope[name])
        for module in names.imports:
            self._unloaded.add(module, scope.get("__package__"))
        return True

    def _visit(self, found: Any) -> None:
        if id(found) in self._visited:
            return
        self._visited[id(found)] = found
        if type(found) is not FunctionType:
            if self._is_own(found):
                self._owners.append(found)
        elif self.read(found):
            name = _qualified(found.__globals__.get("__name__"), _defined_name(found))
            self._facts[name].add(fingerprints.of_loaded(found.__code__))
            for variable, default in _defaults_of(found) if found is not self._task else ():
                self._take(name, variable, default)
            for variable, cell in zip(found.__code__.co_freevars, found.__closure__ or (), strict=True):
                with suppress(ValueError):  # it has no value yet
                    self._take(name, variable, cell.cell_contents)

    def _take_members(self, owner: type | ModuleType) -> None:
        scopes: list[Any]
        if isinstance(owner, ModuleType):
            prefix, scopes, takes_any = owner.__name__, [owner], False
        else:
            prefix = _qualified(owner.__module__, owner.__qualname__)
            scopes = [base for base in owner.__mro__ if self._is_own(base)]
            # A library's class may call any method of the one that extends it.
            takes_any = any(cls.__module__ not in _PLAIN_BASES for cls in owner.__mro__ if cls not in scopes)
            if issubclass(owner, enum.Enum):
                for name, member in owner.__members__.items():
                    self._take(prefix, name, member.value)
        takes_any = takes_any or "getattr" in self._names
        for scope in scopes:
            for name, member in list(vars(scope).items()):
                function = member.__func__ if type(member) in (staticmethod, classmethod) else member
                is_method = type(function) is FunctionType and not name.startswith("__annotate")
                is_implied = is_method and (takes_any or name.startswith("__")) and self._is_own(function)
                if is_implied or (name in self._names and not name.startswith("__")):
                    self._take(prefix, name, member)

    def _take(self, prefix: object, name: str, value: Any) -> None:
        if (key := (_qualified(prefix, name), id(value))) in self._taken:
            return
        self._taken[key] = value
        if type(value).__name__ == "lazy_import":  # its text names the module, and resolving it would import
            self._unloaded.add(repr(value).split("'")[1], None)
            return
        fact, found = _describe(value, self._package)
        self.pending += found
        if fact and (name not in _assigned or type(value) is FunctionType):
            self._facts[key[0]].add(fact)

    def _is_own(self, found: Any) -> bool:
        if type(found) is FunctionType:  # its __module__ may be that of a function which it wraps
            return is_own(found.__globals__.get("__name__"), self._package)
        return is_own(vars(found).get("__module__" if isinstance(found, type) else "__name__"), self._package)


class _Constant(Walk):
    """Stops at functions, classes and modules, which it collects, and at what is large."""

    def __init__(self, package: str) -> None:
        super().__init__(package)
        self.found: list[Any] = []
        self.room = LARGEST_CONSTANT

    def _contents(self, value: Any) -> str:
        kind = type(value)
        self.found.append(value if kind is FunctionType or issubclass(kind, type | ModuleType) else kind)
        if kind in _HOLDERS:
            return self.describe([getattr(value, name) for name in _HOLDERS[kind]])
        if issubclass(kind, ModuleType):
            return _qualified(vars(value).get("__name__"), "")
        if issubclass(kind, type):
            return _qualified(value.__module__, value.__qualname__)
        wrapped = self.describe(inspect.getattr_static(value, "__wrapped__", None)) if callable(value) else ""
        if kind is FunctionType:
            overloads = [*getattr(value, "registry", {}).values()]  # as functools.singledispatch has
            name = _qualified(value.__globals__.get("__name__"), _defined_name(value))
            return f"{name} {wrapped} {self.describe(overloads)}"
        if wrapped not in ("", "None"):
            return wrapped
        self.room -= _size_of(value)
        if self.room < 0:
            raise OverflowError("too large for a constant")
        is_random = kind.__module__.startswith("numpy.random")
        return "" if is_random or issubclass(kind, Iterator | IOBase) else super()._contents(value)


def _describe(value: Any, package: str) -> tuple[str, list[Any]]:
    """Its fingerprint, which is empty if it cannot be looked at, and the code that it holds."""
    if (first := _first_seen.get(id(value))) and first[0]() is value:
        return first[1:]
    walk = _Constant(package)
    try:
        fact = walk.describe(value)
    except Exception:
        return "", walk.found
    if walk.room < LARGEST_CONSTANT:
        reference = weakref.ref(value) if type(value).__weakrefoffset__ else lambda: value
        _first_seen[id(value)] = reference, fact, walk.found
    return fact, walk.found


def _defaults_of(function: FunctionType) -> list[tuple[str, Any]]:
    code = function.__code__
    positional = zip(
        code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False
    )
    return [*positional, *(function.__kwdefaults__ or {}).items()]


def _size_of(value: Any) -> int:
    package = type(value).__module__.partition(".")[0]
    if package in ("numpy", "pandas", "polars", "pyarrow") and hasattr(value, "shape"):
        return 1 + math.prod(value.shape)
    for kind in (dict, list, tuple, set, frozenset, deque, array, bytes, bytearray, memoryview):
        if issubclass(type(value), kind):
            size: int = kind.__len__(value)  # a subclass's own could do anything
            return 1 + (size // 1000 if kind in (bytes, bytearray, memoryview) else size)
    return 1


def _defined_name(function: FunctionType) -> str:
    """As its definition has it, whatever `functools.wraps` has made of `__qualname__`."""
    code = function.__code__
    on_python_3_10 = function.__qualname__ if function.__name__ == code.co_name else code.co_name
    return getattr(code, "co_qualname", on_python_3_10)


def _qualified(prefix: object, name: str) -> str:
    return (name if prefix in _MAIN else f"{prefix}.{name}").replace("<locals>.", "")
