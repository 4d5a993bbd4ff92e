"""The files of one Hop execution, which only make sense together."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from runmeter_sources.hop.executions import HopExecutions
from runmeter_sources.parsing.cells import column_key
from runmeter_sources.parsing.json_values import decode_at
from runmeter_sources.parsing.translation import Translation

_DOCUMENTS = ("execution.json", "state.json")
_TEXTS = ("pipeline-log.txt", "workflow-log.txt")
# A copy may have been flattened to `<id>.state.json` and the like.
_MEMBER = re.compile(rf"(.*[._-])?(?:{'|'.join(map(re.escape, _DOCUMENTS + _TEXTS))})")


def members(path: Path) -> tuple[Path, ...] | None:
    """The files of the execution that `path` belongs to, if it belongs to one."""
    if path.name.endswith("-data.json") and members(path.with_name(_DOCUMENTS[0])):
        return ()  # samples of the business data are never read
    if not (member := _MEMBER.fullmatch(path.name)):
        return None
    siblings = (path.with_name((member[1] or "") + name) for name in _DOCUMENTS + _TEXTS)
    present = tuple(filter(Path.is_file, siblings))
    if present and present[0].suffix == ".json":
        with present[0].open("rb") as first:
            if b'"executionType"' in first.read(10_000):
                return present
    return None


def translate(texts: Mapping[Path, str], start: Callable[[str], Translation]) -> Iterator[Translation]:
    """Join an execution's files into one row, and translate that."""
    row: dict[str, Any] = {}
    for path, text in texts.items():
        if path.suffix != ".json":
            # While the execution runs, a last line with no line end is half-written.
            row["loggingText"] = text if "executionEndDate" in row else text[: text.rfind("\n") + 1]
            continue
        try:
            row |= {name: value for name, value in decode_at(text.strip(), 0)[0].items() if value is not None}
        except (ValueError, RecursionError, AttributeError) as error:
            out = start(str(path))
            out.source = "hop"
            out.refuse(f"line {getattr(error, 'lineno', 1)}", "not a valid JSON object", text)
            yield out
    if "executionType" in row:
        out = start(str(next(iter(texts))))
        out.source = "hop"
        with out.row("", row):
            HopExecutions(out)({column_key(name): value for name, value in row.items()})
        yield out
