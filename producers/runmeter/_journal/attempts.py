"""A journal's life: begun or taken over as its run starts, and deleted, archived or kept as it ends.

A run shares its journal with the runs nested in it and with its worker processes, since a replay
starts them all again together.
"""

import io
import os
import sys
import threading
import weakref
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from runmeter._journal import calls, dependencies, folder
from runmeter._journal.commands import note_command
from runmeter._journal.entries import FORMAT, Header, seal, seal_all
from runmeter._journal.errors import JournalError, ReplayStopped
from runmeter._journal.fingerprints import of_parameters, of_value
from runmeter._journal.matching import Call, defined
from runmeter._journal.writer import Journal
from runmeter._process.lifetime import is_worker
from runmeter._recording import runs
from runmeter._recording.context import REPLAY_VARIABLE
from runmeter._recording.runs import Run
from runmeter._recording.values import valid_text
from runmeter_common.descriptors import open_private
from runmeter_common.diagnostics import never_raise, warn_once
from runmeter_schemas.events import Event

RUNNING = "running"


class _Place(NamedTuple):
    """Tells apart the runs of one job that one process makes."""

    nth: int
    params: str | None
    previous_params: str | None


class _Process:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.journals: weakref.WeakKeyDictionary[Run, Journal | None] = weakref.WeakKeyDictionary()
        self.places: weakref.WeakKeyDictionary[Run, _Place] = weakref.WeakKeyDictionary()
        self.nested: weakref.WeakKeyDictionary[Run, tuple[Journal, int]] = weakref.WeakKeyDictionary()
        self.parameters: weakref.WeakKeyDictionary[Run, dict[str, str]] = weakref.WeakKeyDictionary()
        self.latest: dict[str, _Place] = {}
        self.runs_with_tasks = 0


_process = _Process()


def journal_of(run: Run) -> Journal | None:
    """Begins one if need be: the job may not have imported its tasks when the run started."""
    if run not in _process.journals:
        with _process.lock:
            if run not in _process.journals:
                journal = None
                with never_raise(f"journal job {run.job!r}"):
                    journal = _find_or_begin(run)
                _process.journals[run] = journal
    return _process.journals.get(run)


def parameters_of(run: Run, journal: Journal) -> dict[str, str]:
    """Fingerprints of the parameters of a run, and of those around it that share its journal."""
    if run not in _process.parameters:
        outer = _outer(run) if journal.run() is not run else None
        around = parameters_of(outer, journal) if outer else journal.header.parameters
        own = of_parameters(run.options.get("params")) if outer else {}
        _process.parameters[run] = around | {f"{name} of {valid_text(run.job)}": own[name] for name in own}
    return _process.parameters[run]


def _find_or_begin(run: Run) -> Journal | None:
    if not run.id or run.capturing:
        return None
    if run.is_open and run.emitter.guest:
        path = folder.find(folder.folder_for(run.settings), run.id)
        if path and not folder.is_archived(path):
            return Journal(path, run)
        warn_once("tasks here are not journaled: their run began in another process, which defines no task")
        return None
    if (outer := _outer(run)) and (shared := journal_of(outer)):
        return shared
    return _begin(run) if run._is_wanted() else None


def _outer(run: Run) -> Run | None:
    """The run that a replay would have to start in order to reach this one. A separate program has none."""
    outer = run.parent.run if run.parent else None
    return (
        outer if outer and outer.id and outer.is_open and (is_worker() or not outer.emitter.guest) else None
    )


def _place(run: Run) -> _Place:
    if run not in _process.places:
        params = run.options.get("params")
        before = _process.latest.get(run.job, _Place(-1, None, None))
        place = _Place(before.nth + 1, None if params is None else of_value(params), before.params)
        _process.places[run] = _process.latest[run.job] = place
    return _process.places[run]


def _begin(run: Run) -> Journal:
    header = Header(FORMAT, 0, datetime.now(UTC), run.id, valid_text(run.job), keep=_keeps(run))
    note_command(header)
    header.parameters = of_parameters(run.options.get("params"))
    place = _place(run)
    header.nth, header.earlier = place.nth, _process.runs_with_tasks
    header.params = place.params if place.nth and place.params != place.previous_params else None
    if above := run.parent and run.parent.address():
        header.started_by = sorted({above.run_id, above.root_id})
    folder.make_private(home := folder.folder_for(run.settings))
    path, lock = home / f"{run.id}{folder.SUFFIX}", folder.Lock(home, run.id, RUNNING)
    try:
        with io.FileIO(path, "x", opener=open_private) as file:
            file.write(seal(header))
        return Journal(path, run, lock)
    except (OSError, JournalError):
        path.unlink(missing_ok=True)
        lock.close()
        raise


def _keeps(run: Run) -> bool:
    if (chosen := run.options.get("keep_journals")) is not None:
        return bool(chosen)
    return (run.settings.get("KEEP_JOURNALS") or "0").strip().lower() not in ("0", "false", "no", "off")


def _take_over(run: Run, prepared: Path) -> None:
    """Become the attempt that `replay` has prepared, if this is the run that it is meant for."""
    header, place = folder.read_header(prepared), _place(run)
    is_in_place = header.params in (None, place.params) if header.nth is None else place.nth == header.nth
    if header.job != valid_text(run.job) or not is_in_place:
        return
    lock = folder.Lock(prepared.parent, header.chain, RUNNING)
    try:
        path = prepared.rename(prepared.with_name(f"{header.run}{folder.SUFFIX}"))
        if header.parameters != (parameters := of_parameters(run.options.get("params"))):
            header.parameters, records = parameters, folder.read(path).records
            with folder.durably(path) as file:  # which is where the run's workers look for them
                file.writelines(seal_all(header, records))
        _process.journals[run] = Journal(path, run, lock)
    except BaseException:
        lock.close()
        raise
    run.id, run.options["replay_of"] = header.run, header.attempts[-1]


def check_outsider(task: str, run: Run) -> None:
    """A replay has called a task outside the run that it resumes."""
    prepared = Path(os.environ[REPLAY_VARIABLE])
    with suppress(JournalError):
        # The recorded command reached its run before any other run's task, so that run is not coming.
        if run.id and (header := folder.read_header(prepared)).nth is not None:
            raise ReplayStopped(f"runmeter: replay stopped: expected job {header.job}, but {run.job} began")
    warn_once(f"task {task} is outside the run that is being replayed, so it is not skipped")


def _on_start(run: Run) -> None:
    _process.journals.pop(run, None)  # a Run object can be started again
    _process.places.pop(run, None)
    _process.parameters.pop(run, None)
    if run.capturing or run.source != "python":
        return
    if outer := _outer(run):
        if (defined or _process.journals.get(outer)) and (journal := journal_of(outer)):
            _nest(run, journal)
        return
    with _process.lock:
        _place(run)
        if (prepared := os.environ.get(REPLAY_VARIABLE)) and Path(prepared).exists():
            try:
                _take_over(run, Path(prepared))
            except (OSError, JournalError) as error:  # going on would repeat every task
                raise ReplayStopped(f"runmeter: cannot replay: {error}") from error
    if defined:
        journal_of(run)


def _nest(run: Run, journal: Journal) -> None:
    assert run.parent
    parent, scope = calls.enclosing(journal, run.parent)
    call = Call(scope, f"run {valid_text(run.job)}", {"params": of_value(run.options.get("params"))}, "")
    with journal:
        record = journal.records.decide(call, concurrent=False).record
        number = calls.note(journal, "start", call, run.parent.path, parent, record, run.id)
    _process.journals[run], _process.nested[run] = journal, (journal, number)
    if record and record.run:
        run.options["replay_of"] = record.run


def _on_end(run: Run, event: Event) -> None:
    error = None if event.status == "success" else sys.exception() or getattr(sys, "last_value", None)
    if nested := _process.nested.pop(run, None):
        calls.close(*nested, event, error)
    elif (journal := _process.journals.get(run)) and journal.run() is run and journal.lock:
        _process.journals[run] = None
        try:
            _end(run, journal, event, error)
        finally:
            journal.close()
            journal.lock.close()


def _end(run: Run, journal: Journal, event: Event, error: BaseException | None) -> None:
    header = journal.header
    with journal:
        _process.runs_with_tasks += journal.length > 1
        if journal.halted:
            event.status = run.status = "failure"
            event.message = journal.halted
        elif event.status != "success" and event.message != journal.last_error:
            journal.append("error", **calls.failure(event, error))
        has_unresolved_child = journal.has_failed_child or any(one.run for one in journal.in_flight.values())
        is_resolved = event.status == "success" and not has_unresolved_child
        journal.append("end", message=event.status if is_resolved or event.status != "success" else "partial")
    if not is_resolved or header.attempts:
        journal.sync()
    journal.close()
    if event.status == "success" and (missed := journal.records.unreached()):
        names = ", ".join(sorted({record.task for record in missed}))
        warn_once(f"the replay did not reach {len(missed)} of the calls that had finished before ({names})")
    if is_resolved:
        dependencies.forget_values()
        folder.retire(journal.path.parent, header, header.keep or _keeps(run))


def _after_fork() -> None:
    _process.lock = threading.RLock()


runs.on_start.append(_on_start)
runs.on_end.append(_on_end)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
