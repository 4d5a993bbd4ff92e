"""What hop-run and Hop Server print. There are no ids, so runs are worked out from the lines' order."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from runmeter_schemas.events import Event, RunHeader
from runmeter_schemas.identity import content_id, content_number
from runmeter_sources.hop import model
from runmeter_sources.hop.text import OPENINGS, PREFIX, LogEntry, RunLog, as_printed, parse_line
from runmeter_sources.parsing.cells import BadRow, safe_name, safe_text
from runmeter_sources.parsing.reader import HALF_WRITTEN, LineReader, Stage
from runmeter_sources.parsing.translation import Translation

_LAUNCH = re.compile(r"Starting (pipeline|workflow): (?:.*[/\\])?(.+?)(?:\.h(?:pl|wf))?$", re.MULTILINE)
# The letters are translated, so the counters are taken by position.
_TOTALS = re.compile(r"\(" + r", ?".join([r"\w{1,3} ?= ?(\d{1,18})"] * 6) + r"\)$")
_UNANNOUNCED = "Execution started for pipeline ["
_ENDINGS = ("Workflow execution finished", "Execution finished on a local pipeline engine")
_BOUNDARIES = ("===[Starting HopRun]", "HopRun exit.")
_MAX_WAITING = 1000
_MAX_OPEN = 200


@dataclass(eq=False)
class _ConsoleRun:
    header: RunHeader
    name: str | None  # the subject of its own lines, once one has been seen
    is_workflow: bool
    start: int
    log: RunLog
    actions: model.Actions = field(default_factory=model.Actions)
    with_errors: set[tuple[str, int | None]] = field(default_factory=set)  # subjects and copies
    failed: bool = False
    ended: bool = False
    duration_us: int | None = None


class HopConsole(LineReader):
    def __init__(self, out: Translation) -> None:
        super().__init__(out)
        out.source = "hop"
        self.timestamps = out.timestamps("hop")
        self._open: list[_ConsoleRun] = []
        self._ended: dict[str | None, _ConsoleRun] = {}  # a run's last lines can come after its end
        self._waiting: list[tuple[str, LogEntry]] = []  # lines ahead of their run, each after its place
        self._callers: list[tuple[_ConsoleRun, str]] = []  # actions that are about to start a child
        self._ts = 0
        self._previous: LogEntry | None = None
        self._logged: tuple[RunHeader, Event] | None = None  # what became of it, unless it is waiting

    def read(self, lines: list[str], stage: Stage) -> int:
        plain = list(map(as_printed, lines))
        starts = [i for i, line in enumerate(plain) if PREFIX.match(line) or line.startswith(_BOUNDARIES)]
        used = starts.pop() if starts and stage is Stage.MORE else len(lines)
        if self._previous and (late := plain[: starts[0] if starts else used]):
            with self._attempt(f"line {self.line}", "\n".join(late)):
                self._continue(self._previous, late)
        for start, end in zip(starts, [*starts[1:], used], strict=False):
            written = "\n".join(plain[start:end]).rstrip("\n")
            place = f"line {self.line + start}"
            if written.startswith(_BOUNDARIES):
                with self._attempt(place, written):
                    self._leave_process(exited=written.startswith("HopRun exit."))
                continue
            with self.out.row(place, written):
                self._previous = None
                line = parse_line(written, self.timestamps, self._ts, self._subject_of(written))
                if self.ends_open and start == len(lines) - 1 and _stops_short(line):
                    raise BadRow(HALF_WRITTEN)
                self._read_line(line, place)
                self._previous = line
        # What hop-run says while it starts belongs to the run that the log has yet to name.
        is_starting = all(
            line.subject in ("HopRun", "Hop") and not line.is_error for _, line in self._waiting
        )
        if stage is Stage.END and not is_starting:
            self._keep_waiting_lines()
        return used

    @contextmanager
    def _attempt(self, place: str, written: str) -> Iterator[None]:
        """Like `Translation.row`, for text that does not count as one more row."""
        try:
            yield
        except Exception as error:
            self.out.refuse_for(error, place, written)

    def _continue(self, line: LogEntry, more: list[str]) -> None:
        """More of an entry that was read during a pause. The longer entry takes its place."""
        line = self._previous = line._replace(message="\n".join([line.message, *more]))
        if self._waiting:
            self._waiting[-1] = self._waiting[-1][0], line
        elif self._logged:
            header, event = self._logged
            self.out.add(header, [replace(event, message=safe_text(line.message.rstrip()))])

    def _subject_of(self, written: str) -> str:
        names = (run.name for run in self._open if run.name and " - " in run.name)
        return next((name for name in names if written.startswith(f"{name} - ", 22)), "")

    def _read_line(self, line: LogEntry, place: str) -> None:
        self._ts = line.ts
        if line.subject == "HopRun" and (launch := _LAUNCH.match(line.message)):
            self._open.clear()
            self._ended.clear()
            run: _ConsoleRun | None = self._begin(line, launch[2], launch[1] == "workflow", None)
        elif line.opens_run or self._opens_unannounced(line):
            run = self._open[-1] if self._open and self._open[-1].name is None else None
            if run:
                run.name = run.log.run_name = line.subject
            else:
                run = self._begin(line, line.subject, line.message.startswith("Start of"), line.subject)
        else:
            run = self._owner(line)
        if run:
            self._record(run, line)
        else:
            self._waiting.append((place, line))
            if len(self._waiting) > _MAX_WAITING:
                self._keep_waiting_lines()

    def _opens_unannounced(self, line: LogEntry) -> bool:
        is_start = line.message.startswith(_UNANNOUNCED)
        return is_start and all(run.name != line.subject for run in self._open)

    def _owner(self, line: LogEntry) -> _ConsoleRun | None:
        if line.copy is not None:
            pipelines = [run for run in self._open if not run.is_workflow] or self._open
            return pipelines[-1] if pipelines else None
        for run in reversed(self._open):
            if run.name == line.subject or line.subject in run.actions.open:
                return run
        if line.subject in self._ended:
            return self._ended[line.subject]
        if self._open:
            return self._open[-1]
        is_farewell = line.is_error or "ended" in line.message or "finished" in line.message
        return next(reversed(self._ended.values()), None) if is_farewell and not self._waiting else None

    def _begin(self, line: LogEntry, job: str, is_workflow: bool, name: str | None) -> _ConsoleRun:
        # The same run starting again means that the first one ended without a word.
        self._open = [run for run in self._open[-_MAX_OPEN:] if name is None or run.name != name]
        parent, step = self._callers.pop(0) if self._callers else (self._open[-1] if self._open else None, "")
        if parent and not step and parent.actions.latest:
            step = parent.actions.latest.name
        parent_id = parent.header.id if parent else ""
        # Only a launch is known by its message, which is where it names its file.
        opening = line.written.partition("\n")[0] if name is None else f"{line.time} {line.subject}"
        header = RunHeader(
            content_id(
                "hop console", parent_id, str(self.out.occurrences.number(parent_id + opening, line.ts))
            ),
            safe_name(job),
            source="hop",
            parent_id=parent_id or None,
            parent_step=step or None,
            root_id=(parent.header.root_id or parent_id) if parent else None,
            timezone=self.timestamps.rules.key,
            details=model.details("workflow" if is_workflow else "pipeline"),
        )
        run = _ConsoleRun(header, name, is_workflow, line.ts, RunLog(name or job, only_grows=True))
        self.out.add(header, [Event(content_number("start"), line.ts, "run_start")])
        self._open.append(run)
        waiting, self._waiting = self._waiting, []
        for place, earlier in waiting:
            with self._attempt(place, earlier.written):
                self._record(run, earlier)
        return run

    def _record(self, run: _ConsoleRun, line: LogEntry) -> None:
        self.out.add(run.header, [logged := run.log.event(line)])
        self._logged = run.header, logged
        if line.is_error:
            run.with_errors.add((line.subject, line.copy))
        if line.copy is not None:
            if totals := _TOTALS.search(line.message[:200].partition("\n")[0]):
                self.out.add(run.header, _transform_end(run, line, logged, list(map(int, totals.groups()))))
        elif line.message.startswith("Using run configuration [") and run.is_workflow:
            self._callers.append((run, logged.step))
        elif line.subject == run.name or line.subject == "HopRun":
            self._read_own_line(run, line, logged)

    def _read_own_line(self, run: _ConsoleRun, line: LogEntry, logged: Event) -> None:
        if action := run.actions.read(line, logged.seq):
            self.out.add(run.header, [action])
            if action.kind == "step_end":
                self._callers = [caller for caller in self._callers if caller != (run, action.step)]
                for child in list(self._open):
                    if (child.header.parent_id, child.header.parent_step) == (run.header.id, action.step):
                        self._end(child, line.ts)
        failed = line.message.startswith("Pipeline detected one or more") or (
            line.is_error and (not run.is_workflow or line.subject == "HopRun")
        )
        run.failed |= failed
        if line.duration_us is not None:
            run.duration_us = line.duration_us
            self._end(run, line.ts)
        elif (failed and run.ended) or (line.message.startswith(_ENDINGS) and not run.ended):
            self._end(run, line.ts)

    def _end(self, run: _ConsoleRun, ts: int) -> None:
        """May be called again as more becomes known."""
        run.ended = True
        if run in self._open:
            self._open.remove(run)
            self._ended.pop(run.name, None)
            self._ended[run.name] = run
        failed = run.failed or run.actions.last_failed
        ended = Event(
            content_number("end", str(failed), str(run.duration_us)),
            ts,
            "run_end",
            status="failure" if failed else "success",
            duration_us=model.span(run.start, ts) if run.duration_us is None else run.duration_us,
            message=run.log.error.message if failed else None,
            order=2 * failed + (run.duration_us is not None),
        )
        self.out.add(run.header, [ended])

    def _leave_process(self, exited: bool) -> None:
        self._keep_waiting_lines()
        for run in list(self._open) if exited else ():
            self._end(run, self._ts)
        self._open, self._ended, self._callers, self._previous = [], {}, [], None

    def _keep_waiting_lines(self) -> None:
        """An excerpt, or a launch that failed early, has lines but names no run."""
        while self._waiting:
            place, first = self._waiting[0]
            with self._attempt(place, first.written):
                self._begin(first, "hop-run", False, "")
            del self._waiting[:1]  # the line that could not open a run


def _stops_short(line: LogEntry) -> bool:
    """Whether a last line may end before it has said which run it belongs to."""
    if line.subject == "HopRun" and line.message.startswith("Starting "):
        return not line.message.endswith((".hpl", ".hwf"))
    openings = (*OPENINGS, _UNANNOUNCED, "Starting ")
    is_cut_opening = any(text != line.message and text.startswith(line.message) for text in openings)
    return line.copy is None and not line.is_error and (is_cut_opening or not line.subject)


def _transform_end(run: _ConsoleRun, line: LogEntry, logged: Event, totals: list[int]) -> list[Event]:
    """The last counter is errors plus rejected rows: it counts as rejected only if no error was logged."""
    failed = totals[-1] > 0 and (line.subject, line.copy) in run.with_errors
    run.failed |= failed
    counted = dict(zip(model.COUNTERS, totals[:-1] if failed else totals, strict=False))
    ended = Event(
        content_number("end", str(logged.seq)),
        line.ts,
        "step_end",
        logged.step,
        part=logged.seq,
        status="failure" if failed else "success",
        order=logged.order,
    )
    return [ended, *model.meters(logged.step, logged.seq, counted, line.ts, "")]
