"""Hop's log text: `time - subject[.copy] - [ERROR: ]message`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from runmeter_schemas.events import Event
from runmeter_schemas.identity import content_number
from runmeter_sources.parsing.cells import BadRow, name, safe_text
from runmeter_sources.parsing.hashed_text import hashed_text
from runmeter_sources.parsing.timestamps import TimestampParser

PREFIX = re.compile(r"(\d{4}/\d\d/\d\d \d\d:\d\d:\d\d(?:\.\d{3})?) (?:- |\[\w+\] +)")
_RETYPED_PREFIX = re.compile(r"\d{4}/\d\d/\d\d\s[\d:.]{8,12}(?! - )\s[-\u2010-\u2015\u2212]\s")
_DASH = re.compile(r"\s[-\u2010-\u2015\u2212](?:\s|$)")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# Subjects and messages can both hold " - ". A subject runs past one only if it is clearly a transform's.
_SUBJECT = re.compile(
    r"(?P<name>.{1,200}?(?=\.\d{1,3} - (?:Finished processing|ERROR: ))"
    r"|.{1,200}?(?<=\D)(?=\.\d\d? -(?: |$))|.{1,200}?)"
    r"(?:\.(?P<copy>\d{1,3}))? -(?: |$)"
)
_ERROR = re.compile(r"ERROR(?:: ?| \(version [^)]*\) : )")
OPENINGS = ("Start of workflow execution", "Executing this pipeline using")
_PAST_THE_CAUSE = re.compile(r"\s+at |\s+\.\.\. \d+ more|Finished processing")
_DURATION = re.compile(r"(?:Pipeline|Workflow) duration : (\d{1,8}(?:[.,]\d+)?) seconds")
_LINES_REMEMBERED = 100_000
_TOOLS = ("HopRun", "Hop", "General")


class LogEntry(NamedTuple):
    time: str
    ts: int
    subject: str
    copy: int | None  # of a transform
    message: str
    is_error: bool
    written: str

    @property
    def opens_run(self) -> bool:
        return self.copy is None and self.message.startswith(OPENINGS)

    @property
    def duration_us(self) -> int | None:
        """What a "Pipeline duration" or "Workflow duration" line says."""
        found = _DURATION.match(self.message)
        return round(float(found[1].replace(",", ".")) * 1e6) if found else None


class FirstError(NamedTuple):
    """Without its stack frames."""

    message: str | None
    hashed: str


NO_ERROR = FirstError(None, "")


def as_printed(line: str) -> str:
    """Undo a terminal's colours, and the dashes and spaces that a word processor or a web page puts in."""
    if "\x1b" in line:
        line = _COLOUR.sub("", line)
    if not line.isascii() and _RETYPED_PREFIX.match(line):
        return _DASH.sub(" - ", line.replace("\xa0", " "))
    return line


def parse_line(written: str, timestamps: TimestampParser, after: int, run_name: str = "") -> LogEntry:
    """Read a line that starts with PREFIX, together with any lines after it that do not."""
    if not (prefix := PREFIX.match(written)):
        raise BadRow("the line does not start with Hop's date and time")
    rest = written[prefix.end() :].rstrip()
    subject, copy = "", None
    if run_name and rest.startswith(f"{run_name} - "):
        subject, rest = run_name, rest[len(run_name) + 3 :]
    elif not _ERROR.match(rest) and (found := _SUBJECT.match(rest.partition("\n")[0])):
        subject, copy, rest = (
            found["name"],
            int(found["copy"]) if found["copy"] else None,
            rest[found.end() :],
        )
    error = _ERROR.match(rest)
    ts, _ = timestamps.read(prefix[1], "the time of a log line", after)
    return LogEntry(
        prefix[1], ts, subject, copy, rest[error.end() :] if error else rest, bool(error), written.rstrip()
    )


def parse_text(text: str, timestamps: TimestampParser, after: int, run_name: str) -> list[LogEntry]:
    lines = []
    for written in _entries(text):
        try:
            lines.append(parse_line(written, timestamps, after, run_name))
        except BadRow:  # the end of an entry whose start was evicted, or a line that only looks like Hop's
            continue
        after = lines[-1].ts
    return lines


def _entries(text: str) -> Iterator[str]:
    entry: list[str] = []
    for line in map(as_printed, text.replace("\r\n", "\n").split("\n")):
        if PREFIX.match(line) and entry:
            yield "\n".join(entry).rstrip("\n")
            entry = []
        entry.append(line)
    yield "\n".join(entry).rstrip("\n")


class RunLog:
    """Numbers the lines of one run, so that text that is given again has the same identities."""

    def __init__(self, run_name: str, *, only_grows: bool = False) -> None:
        """In a text that only grows, a line is known by its place, which holds even if it is half-written."""
        self.run_name = run_name
        self._only_grows = only_grows
        self.error = NO_ERROR
        self._first: LogEntry | None = None
        self._previous: LogEntry | None = None
        self._error_start: LogEntry | None = None
        self._seen: Counter[str] = Counter()

    def event(self, line: LogEntry) -> Event:
        is_full = len(self._seen) > _LINES_REMEMBERED and line.time not in self._seen
        if is_full or self._starts_again(line):
            self._seen.clear()
        self._first, self._previous = self._first or line, line
        self._seen[line.written] += 1
        self._seen[line.time] += 1
        self._note_error(line)
        is_own = line.copy is None and (line.subject == self.run_name or line.subject in _TOOLS)
        known_by = line.time if self._only_grows else line.written
        return Event(
            content_number("log", known_by, str(self._seen[known_by])),
            line.ts,
            "log",
            "" if is_own else name(line.subject),
            "error" if line.is_error else "info",
            safe_text(line.message),
            order=line.ts + self._seen[line.time],
        )

    def _starts_again(self, line: LogEntry) -> bool:
        """An execution's log file can hold a block of its lines twice."""
        if self._only_grows or self._previous is None or line.written not in self._seen:
            return False
        return line.ts < self._previous.ts or (line == self._first and line.opens_run)

    def _note_error(self, line: LogEntry) -> None:
        start, said = self._error_start, line.message.strip()
        if self.error is NO_ERROR and line.is_error:
            self._error_start, self.error = line, FirstError(safe_text(said, 2000), hashed_text(said, 2000))
        elif start and (line.time, line.subject) == (start.time, start.subject):
            if _PAST_THE_CAUSE.match(line.message) or len(self.error.hashed) > 1000:
                self._error_start = None
            else:
                self.error = FirstError(
                    f"{self.error.message}\n{safe_text(said, 1000)}".strip(),
                    f"{self.error.hashed}\n{hashed_text(said, 1000)}".strip(),
                )


def log_events(lines: Iterable[LogEntry], run_name: str) -> tuple[list[tuple[LogEntry, Event]], FirstError]:
    """Each line once, and the first error."""
    log = RunLog(run_name)
    logged = ((line, log.event(line)) for line in lines)
    return list({event.seq: (line, event) for line, event in logged}.values()), log.error
