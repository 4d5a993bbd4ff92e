"""Finds a program's error among its last lines, which an interpreter fills with frames and farewells."""

import re
from collections.abc import Iterable

from runmeter_schemas.patterns import pattern_of

# What follows an error, or points into it, and says nothing of the cause.
_TRIMMINGS = re.compile(
    r"""
      [\s^~|}\])-]*$ | \s+(?:at|from|File)\s | \s+\.\.\.\  | \t.*\ called\ at\  | \t\S.*:\ in\   # frames
    | Execution\ halted | Node\.js\ v\d | \(Use\ `node\ --trace | exit\ status\ \d+$ | Did\ you\ mean\?
    | BEGIN\ failed--compilation | Compilation\ failed\ in\ require | Execution\ of\ .*\ aborted\ due\ to
    | g?make(?:\[\d+\])?:\ (?:\*\*\*\ \[|Leaving) | npm\ (?:ERR!|error)\ A\ complete\ log
    | note:\ run\ with\ `RUST_BACKTRACE | stack\ traceback: | \d+\ errors?$ | error:\ compilation\ failed
    | \S+:\ (?:-c:\ )?line\ \d+:\ `.*'$  # bash quotes the line after a syntax error
    """,
    re.VERBOSE,
)
# Reports that put more after the cause than trimmings. Each must reach the end; its groups are the cause.
_INDENTED = r"(?:\n[ \t].*+)*+"
_REPORTS = [
    pattern_of(rf"^(?:{pattern})\Z", re.MULTILINE)
    for pattern in (
        # Python, where the message may have several lines; then an exception group's last member.
        rf"Traceback \(most recent call last\):{_INDENTED}\n(.*+(?:\n(?!Traceback ).*+){{0,12}}+)",
        r" +\| (\S.*+)\n +\+-{30,}",
        # R, and rlang
        r"(Error\b.*+(?:\n(?!Calls: |In addition: |Backtrace:|Execution halted|Error\b).*+){0,12}+)"
        r"(?:\n(?!Error\b).*+){0,200}?\nExecution halted",
        # Node.js
        r" *\^+\n(.*+(?:\n(?! +at |Node\.js v|\(Use `node|Require stack).*+){0,12}+)"
        r"(?:\n.*+){0,200}?\nNode\.js v.*",
        # Java, and a stack that Node.js printed and went on from
        r"(?:Exception in thread \".*?\" )?(\S.*+)\n\s+at .*+"
        rf"{_INDENTED}(?:\n(Caused by: .*+){_INDENTED})*+(?:\n\}})?",
        # Ruby
        r"(\S.*:\d+:in [`'].*+)(?:\n(?:[ \t].*+|Did you mean.*+|.*+(?=\n *\^+$)|\^+))*+",
        r"(\S.*: syntax errors? found .*+)(?:\n[ >].*+)*?\n +\| +\^~* (.*+)(?:\n[ >].*+)*+",
        # Java's compiler
        r"(\S+:\d+: error: .*+)\n.*+\n *\^(?:\n.*+){0,200}?\nerror: compilation failed",
        # Tcl
        r"(.*+)\n    while executing(?:\n.*+){0,200}?\n    \(file .*",
        # PHP
        r"(?:PHP )?((?:Fatal|Parse) error: .*+)\nStack trace:(?:\n#\d.*+)*+\n +thrown in .*",
        # Julia
        rf"ERROR: (?:LoadError: )*(.*+)(?:\n(?!ERROR: ).*+){{0,20}}?\nStacktrace:{_INDENTED}"
        r"(?:\nin expression starting at .*+)*+",
        # PowerShell
        r"Line \|\n *\d+ \|.*+\n +\| +~+\n +\| (.*+)(?:\n +\| (.*+))*+",
        # Go
        r"((?:panic|fatal error): .*+)(?:\n(?:goroutine |\t|\[signal |created by |exit status |\S+\().*+)++",
    )
]


def error_in(lines: Iterable[str]) -> str:
    """The cause in a report that ends the lines, or else the last line that says something."""
    kept = [line for line in lines if line.strip()]
    telling = next((line for line in reversed(kept) if not _TRIMMINGS.match(line)), "")
    # A wrapper such as make may add its own farewell.
    while kept and re.match(r"g?make\b|npm ", kept[-1]) and _TRIMMINGS.match(kept[-1]):
        kept.pop()
    text = "\n".join(kept)
    for pattern in _REPORTS:
        if found := pattern.search(text):
            cause = "\n".join(filter(None, found.groups())).split("\n")
            return " ".join(line.strip() for line in cause if not _TRIMMINGS.match(line))
    return telling.strip() or "".join(kept[-1:]).strip()
