"""One stats, log or meter row as an event.

A file's last row may have been read while its last column was half-written. So a row's identity leaves out
what could still have been missing, and the whole row takes the place of the cut one.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from runmeter_schemas.events import Event, Kind, Level, Outcome, RunHeader
from runmeter_schemas.identity import content_id
from runmeter_schemas.levels import TALEND_PRIORITIES
from runmeter_sources.parsing import cells
from runmeter_sources.parsing.cells import BadRow, Row, safe_name, safe_text, to_json
from runmeter_sources.parsing.translation import Translation, check_sendable

_RUN = "moment pid father_pid root_pid system_pid project job job_repository_id job_version context origin"
STATS = tuple(f"{_RUN} message_type message duration".split())
METER = tuple(f"{_RUN} label count reference thresholds".split())
LOGS = (
    *("moment", "pid", "root_pid", "father_pid", "project", "job", "context"),
    *("priority", "type", "origin", "message", "code"),
)
_STATS_KEYS, _METER_KEYS, _LOG_KEYS = ([*map(cells.column_key, kind)] for kind in (STATS, METER, LOGS))

_OUTCOMES: dict[str, Outcome] = {"success": "success", "failure": "failure", "stopped": "stopped"}

_RUNS_REMEMBERED = 4000

_name = lru_cache(maxsize=4096)(safe_name)
_integer = lru_cache(maxsize=1024)(cells.integer)  # for codes, of which there are few


def columns_for(row: Sequence[str]) -> tuple[str, ...] | None:
    """Which kind of row this is, where no header says. A separator inside a text adds cells."""
    if len(row) >= len(LOGS) and (row[7].isdigit() or (len(row) == len(LOGS) and not row[4].isdigit())):
        return LOGS
    if len(row) == len(STATS):
        return STATS
    if len(row) > len(STATS):
        return STATS if row[11] in ("begin", "end", "") and not row[12].isdigit() else METER
    return None


def lacks_duration(row: Sequence[str]) -> bool:
    """Whether a row stops just before the duration, which Talend gives every end."""
    return len(row) > 3 and row[-3].strip() == "end" and not row[-1].strip()


class _RunState:
    __slots__ = ("batch", "began", "events", "header", "moment", "order", "ts", "written")

    def __init__(self, header: RunHeader, columns: tuple[str, ...]) -> None:
        self.header = header
        self.written = f";{';'.join(columns)};"  # as a stats row has them
        self.events: list[Event] = []
        self.batch = -1
        self.moment: str | None = None
        self.began = self.ts = self.order = 0


class TalendRows:
    """Takes rows as texts in Talend's own column order, with "" for null."""

    def __init__(self, out: Translation, is_own_log: bool = False) -> None:
        self.out = out
        self.is_own_log = is_own_log
        self.timestamps = out.timestamps("talend")
        self._runs: dict[tuple[str, ...], _RunState] = {}
        self._older_runs: dict[tuple[str, ...], _RunState] = {}
        self._last: _RunState | None = None  # of the latest stats row

    def __call__(self, row: Row) -> None:
        if "messagetype" in row or "duration" in row:
            self.stats([cells.text(row.get(key)) for key in _STATS_KEYS])
        elif "count" in row:
            self.meter([cells.text(row.get(key)) for key in _METER_KEYS])
        else:
            self.log([cells.text(row.get(key)) for key in _LOG_KEYS])

    def stats(self, row: list[str]) -> None:
        origin, phase, message, duration = row[10:]
        run = self._last = self._run(tuple(row[1:10]), row[0])
        # A begin and its end cannot be paired, so each is a part of its own.
        seq = self.out.occurrences.number(";".join(row[:-1]) + (duration[:1] if origin else ""), run.ts)
        if phase != "begin" and phase != "end":
            phase = phase.strip().lower()
        if phase == "begin" and origin:
            event = Event(seq, run.ts, "step_start", _name(origin), None, None, seq)
        elif phase == "begin":
            event, run.began = Event(seq, run.ts, "run_start"), run.ts
        elif phase == "end":
            status, length = _OUTCOMES.get(message) or _outcome(message), _duration_us(duration)
            if origin:
                event = Event(seq, run.ts, "step_end", _name(origin), None, None, seq, status, length)
            else:
                ts, _ = self.timestamps.read(row[0], "moment", max(run.ts, run.began + (length or 0)))
                event = Event(seq, ts, "run_end", status=status, duration_us=length, order=ts)
        elif message and not phase:  # a word of the job's own
            data = to_json({"duration": cells.integer(duration, "duration")})
            event = Event(seq, run.ts, "log", _name(origin), "info", safe_text(message), data=data)
            event.label, event.order = "tStatCatcher", run.order
        else:
            raise BadRow(f"message_type must be begin or end, not {phase[:50]!r}")
        run.events.append(event)

    def sift(self, lines: list[str]) -> Iterator[tuple[int, str]]:
        """A short cut to what `stats` makes of most lines of a built-in file. Yields the others, by index.

        It takes a component's row that directly follows a stats row of the same run. It saves a quarter of
        the importer's time, which the target of twice MariaDB's batched inserts needs.
        """
        number, read_time = self.out.occurrences.number, self.timestamps.read
        run, taken = None, 0
        for index, line in enumerate(lines):
            if run:
                stem, _, duration = line.rpartition(";")
                moment, _, said = stem.partition(run.written)
                try:
                    if component := _component(said):
                        kind, step, status = component
                        length = _duration_us(duration) if status else None
                        if moment != run.moment:
                            run.order = run.ts = read_time(moment, "moment", run.ts)[0]
                            run.moment = moment
                        seq = number(stem + duration[:1], run.ts)
                        run.events.append(Event(seq, run.ts, kind, step, None, None, seq, status, length))
                        taken += 1
                        continue
                except Exception:
                    pass  # the long way raises it again, and refuses the row
            self._last = None
            yield index, line
            run, number = self._last, self.out.occurrences.number
        self.out.accepted += taken

    def meter(self, row: list[str]) -> None:
        origin, label, counted, reference, thresholds = row[10:]
        run = self._run(tuple(row[1:10]), row[0])
        rows = cells.count(counted, "count")
        if rows is None:
            raise BadRow("count is empty")
        bands, data = _bands(thresholds)
        seq = self.out.occurrences.number(";".join(row[:-1]), run.ts)
        event = Event(
            seq,
            run.ts,
            "meter",
            _name(origin),
            part=seq,
            label=_name(label or origin or "rows"),
            count=rows,
            reference_count=cells.count(reference, "reference") if reference else None,
            bands=bands,
            data=data,
            order=len(thresholds),
        )
        run.events.append(event)

    def log(self, row: list[str]) -> None:
        moment, pid, root, father, project, job, context, priority, channel, origin, message, code = row
        run = self._run((pid, father, root, "", project, job, "", "", context), moment)
        level, label, data = _severity(priority, channel)
        # Cut after a separator of its own, a message would seem to be followed by the code.
        opening = message.partition(";")[0].partition("|")[0]
        seq = self.out.occurrences.number(f"{';'.join(row[:10])};{opening}", run.ts)
        event = Event(seq, run.ts, "log", _name(origin), level, safe_text(message))
        event.label, event.code, event.data, event.order = label, _integer(code, "code"), data, run.order
        check_sendable(run.header, [event])
        run.events.append(event)

    def _run(self, columns: tuple[str, ...], moment: str) -> _RunState:
        """The row's run, with its `ts`, `order` and `events` made ready for the row."""
        if (run := self._runs.get(columns)) is None:
            if len(self._runs) > _RUNS_REMEMBERED:
                self._older_runs, self._runs = self._runs, {}
            if (run := self._older_runs.get(columns)) is None:
                ts, zone = self.timestamps.read(moment, "moment")
                run = _RunState(_header(columns, zone), columns)
                self.out.continue_after_rotation(moment, ts, self.is_own_log)
            self._runs[columns] = run
        if moment == run.moment:
            run.order += 1
        else:
            run.order = run.ts = self.timestamps.read(moment, "moment", run.ts)[0]
            run.moment = moment
        if run.batch != self.out.batch:
            run.events, run.batch = self.out.events(run.header), self.out.batch
        return run


def _header(columns: tuple[str, ...], zone: str | None) -> RunHeader:
    pid, father, root, system_pid, project, job, repository_id, version, context = map(str.strip, columns)
    if not pid or not job:
        raise BadRow(f"{'job' if pid else 'pid'} is empty")
    if len(pid) + len(father) + len(root) > 240:
        raise BadRow("pid, father_pid and root_pid are too long")
    father, root = father or pid, root or pid
    is_child = father != pid
    # Log rows have no repository id. A header has no `order`, and `run_folds.details` is stored as the
    # greatest text, so the id comes first to make the fuller details win.
    details = {"job_repository_id": _name(repository_id)} if repository_id else {}
    if is_child or root != pid:
        details |= {"father_pid": father, "root_pid": root}
    return RunHeader(
        content_id("talend", project, job, pid, root),
        _name(job),
        _name(project) or None,
        _name(context) or None,
        "talend",
        pid,
        alias=f"talend:{root}:{pid}",
        parent_alias=f"talend:{root}:{father}" if is_child else None,
        root_alias=f"talend:{root}:{root}" if root != pid else None,
        pid=cells.integer(system_pid, "system_pid"),
        version=_name(version) or None,
        timezone=zone,
        details=to_json(details) if details else None,
    )


@lru_cache(maxsize=4096)
def _component(said: str) -> tuple[Kind, str, Outcome | None] | None:
    """What `tMap_1;begin;` or `tMap_1;end;success` says."""
    if not (found := re.fullmatch(r"(\w+);(?:begin;|end;(success|failure))", said)):
        return None
    return "step_end" if found[2] else "step_start", _name(found[1]), _OUTCOMES.get(found[2])


@lru_cache(maxsize=256)
def _severity(priority: str, channel: str) -> tuple[Level, str | None, str | None]:
    """A log row's level and label, and as data its priority if the level does not give that back."""
    rank = cells.integer(priority, "priority")
    level = TALEND_PRIORITIES.get(rank) or ("warning" if channel == "tWarn" else "error")
    return level, _name(channel) or None, None if rank in TALEND_PRIORITIES else to_json({"priority": rank})


def _outcome(message: str) -> Outcome:
    if status := _OUTCOMES.get(message.strip().lower()):
        return status
    raise BadRow(f"an end's message must be success, failure or stopped, not {message[:50]!r}")


@lru_cache(maxsize=2**14)
def _duration_us(written: str) -> int | None:
    return cells.duration_us(cells.integer(written, "duration"), "duration")


@lru_cache(maxsize=1024)
def _bands(thresholds: str) -> tuple[str | None, str | None]:
    """The bands, and the column as written, colours included, for the `amcmeter` view."""
    if not thresholds:
        return None, None
    thresholds = safe_name(thresholds)
    bands: dict[str, list[float | None]] = {}
    for name, low, high in _split_bands(thresholds):
        bounds = [_bound(low), _bound(high)]
        # A bound may be a Java expression, whose value is not in the row.
        if all(bound is not None or not written for bound, written in zip(bounds, (low, high), strict=True)):
            bands[name if name and name not in bands else f"{name} {low} to {high}".strip()] = bounds
    # `meter_folds.bands` is stored as the greatest text, with no order beside it. With this space, a whole
    # row's bands beat those of the same row read half-written.
    return (f"{to_json(bands)[:-1]} }}" if bands else None), to_json({"thresholds": thresholds})


def _split_bands(thresholds: str) -> Iterator[list[str]]:
    """Each band is `label|low|high|R|G|B`, and nothing in a label is escaped."""
    band = ""
    for piece in thresholds.split("#"):
        band += piece
        if band.count("|") >= 5:
            yield band.rsplit("|", 5)[:3]
            band = ""
        else:
            band += "#"


def _bound(written: str) -> float | None:
    if not re.fullmatch(r"-?\d{1,18}(?:\.\d+)?", written):
        return None
    return float(written) if "." in written else int(written)
