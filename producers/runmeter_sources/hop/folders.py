"""The files of one Hop execution, which only make sense together."""

import re
from pathlib import Path
from typing import Any

from runmeter_sources.importing.session import Session
from runmeter_sources.parsing.cells import Unreadable
from runmeter_sources.parsing.decoding import decode
from runmeter_sources.parsing.json_values import decode_at
from runmeter_sources.parsing.reader import MAX_RECORD_CHARS
from runmeter_sources.rows import Rows

_DOCUMENTS = ("execution.json", "state.json")
_TEXTS = ("pipeline-log.txt", "workflow-log.txt")
# A copy may have been flattened to `<id>.state.json` and the like.
_MEMBER = re.compile(rf"(.*[._-])?(?:{'|'.join(map(re.escape, _DOCUMENTS + _TEXTS))})")


def execution_files(path: Path) -> tuple[Path, ...]:
    """The files of the execution that `path` belongs to, if it belongs to one."""
    if not (member := _MEMBER.fullmatch(path.name)):
        return ()
    siblings = (path.with_name((member[1] or "") + name) for name in _DOCUMENTS + _TEXTS)
    present = tuple(filter(Path.is_file, siblings))
    if present and present[0].suffix == ".json":
        with present[0].open("rb") as first:
            if b'"executionType"' in first.read(10_000):
                return present
    return ()


def holds_sampled_rows(path: Path) -> bool:
    """Hop keeps samples of the business data beside an execution. They are never read."""
    return path.name.endswith("-data.json") and bool(execution_files(path.with_name(_DOCUMENTS[0])))


def read_execution(session: Session, paths: tuple[Path, ...]) -> None:
    row: dict[str, Any] = {}
    for path in paths:
        if path.stat().st_size > MAX_RECORD_CHARS * 4:
            raise Unreadable(f"{path.name} is over {MAX_RECORD_CHARS * 4:,} bytes")
        content = path.read_bytes()
        session.tally.bytes_read += len(content)
        text = decode(content, session.options.encoding)
        if path.suffix != ".json":
            # While the execution runs, a last line with no line end is half-written.
            row["loggingText"] = text if "executionEndDate" in row else text[: text.rfind("\n") + 1]
            continue
        try:
            row |= {name: value for name, value in decode_at(text.strip(), 0)[0].items() if value is not None}
        except (ValueError, RecursionError, AttributeError) as error:
            out = session.translation(str(path))
            out.source = "hop"
            out.refuse(f"line {getattr(error, 'lineno', 1)}", "not a valid JSON object", text)
            session.collect(out)
    if "executionType" in row:
        out = session.translation(str(paths[0]))
        with out.row("", row):
            Rows(out, "hop").translate(row)
        session.collect(out)
