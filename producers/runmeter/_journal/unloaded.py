"""What a task uses of modules that it imports only as it runs. A replay skips that, so they are read."""

import ast
import importlib.util
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from runmeter._journal.fingerprints import REPARSED, digest, is_own

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class _Statement(NamedTuple):
    binds: set[str]
    names: set[str]
    imports: set[str]
    fingerprint: str


class UnloadedModules:
    def __init__(self, package: str) -> None:
        self._package = package
        self._files: dict[str, Path] = {}

    def add(self, module: str, importer: str | None) -> None:
        """Note a module and the packages above it. `importer` is the package that a relative name is in."""
        with suppress(ImportError, ValueError):
            top, *rest = importlib.util.resolve_name(module, importer).split(".")
            if top not in self._files and (spec := importlib.util.find_spec(top)):
                file = spec.origin or f"{next(iter(spec.submodule_search_locations or ['']))}/__init__.py"
                if is_own(top, self._package, file):
                    self._files[top] = Path(file)
            for name in rest:
                self._add_member(top, name)
                top = f"{top}.{name}"

    def definitions_of(self, names: set[str]) -> Iterator[tuple[str, str]]:
        """The top-level statements that bind these names. Those that they use are added to `names`."""
        pending, done = list(self._files), set()
        while pending:
            done.add(module := pending.pop())
            file = self._files[module]
            is_package = file.name == "__init__.py"
            for name in names if is_package else ():
                self._add_member(module, name)
            for statement in _statements(file):
                if wanted := statement.binds & names or statement.binds & {"*"}:
                    yield from ((f"{module}:{name}", statement.fingerprint) for name in wanted)
                    names |= statement.names
                    for imported in statement.imports:
                        self.add(imported, module if is_package else module.rpartition(".")[0])
            pending = [found for found in self._files if found not in done]

    def _add_member(self, package: str, name: str) -> None:
        if (file := self._files.get(package)) and file.name == "__init__.py":
            if (folder := file.with_name(name)).with_suffix(".py").is_file():
                self._files[f"{package}.{name}"] = folder.with_suffix(".py")
            elif folder.is_dir():
                self._files[f"{package}.{name}"] = folder / "__init__.py"


def _statements(file: Path) -> list[_Statement]:
    try:
        return _parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return []


@lru_cache(maxsize=256)
def _parse(source: bytes) -> list[_Statement]:
    return [_summarise(statement) for statement in ast.parse(source, REPARSED).body]


def _summarise(statement: ast.stmt) -> _Statement:
    binds, names, imports = set(), set(), set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            names.add(node.id)
            binds |= {node.id} if isinstance(node.ctx, ast.Store) else set()
        elif isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, _DEFINITIONS):
            binds.add(node.name)
            node.body = node.body[ast.get_docstring(node) is not None :]
        elif isinstance(node, ast.Import):
            imports |= {alias.name for alias in node.names}
            binds |= {alias.asname or alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imports.add("." * node.level + (node.module or ""))
            names |= {alias.name for alias in node.names} - {"*"}
            binds |= {alias.asname or alias.name for alias in node.names}
    binds = {statement.name} if isinstance(statement, _DEFINITIONS) else binds
    return _Statement(binds, names, imports, digest(ast.unparse(statement)))
