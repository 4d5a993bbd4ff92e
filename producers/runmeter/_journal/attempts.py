"""A journal's life: begun or taken over as its run starts, and deleted, archived or kept as it ends.

A run shares its journal with the runs nested in it and with its worker processes, since a replay
starts them all again together.
"""

import io
import os
import sys
import threading
import warnings
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from runmeter._journal import calls, dependencies, folder
from runmeter._journal.commands import first_folder, note_command
from runmeter._journal.entries import FORMAT, JournalHeader, seal, seal_all
from runmeter._journal.errors import JournalError, ReplayStopped
from runmeter._journal.fingerprints import REPARSED, of_parameters, of_value
from runmeter._journal.matching import Call, defined
from runmeter._journal.writer import JournalWriter
from runmeter._process import hooks
from runmeter._process.context import REPLAY_VARIABLE
from runmeter._recording import runs
from runmeter._recording.lifetime import is_worker
from runmeter._recording.runs import Run
from runmeter._recording.steps import BaseRun
from runmeter._recording.values import valid_text
from runmeter_common.clock import utc_now
from runmeter_common.descriptors import open_private
from runmeter_common.diagnostics import never_raise, warn_once
from runmeter_common.files import atomic_write
from runmeter_schemas.events import Event

RUNNING = "running"


class _Ordinal(NamedTuple):
    """Tells apart the runs of one job that one process makes."""

    nth: int
    params: str | None
    previous_params: str | None


class Journals:
    """The journals of this process's runs. It sees the runs that start and end after `attach`."""

    def __init__(self) -> None:
        self._journals: WeakKeyDictionary[BaseRun, JournalWriter | None] = WeakKeyDictionary()
        self._ordinals: WeakKeyDictionary[Run, _Ordinal] = WeakKeyDictionary()
        self._nested: WeakKeyDictionary[Run, tuple[JournalWriter, int]] = WeakKeyDictionary()
        self._parameters: WeakKeyDictionary[BaseRun, dict[str, str]] = WeakKeyDictionary()
        self._latest: dict[str, _Ordinal] = {}
        self._runs_with_tasks = 0
        self._reset_lock()

    def attach(self) -> None:
        """Journal runs from now on. Call it as a task is defined or a replay begins."""
        if self not in runs.observers:
            runs.observers.add(self)
            first_folder()  # tasks are usually defined before a job moves
            warnings.filterwarnings("ignore", module=REPARSED)

    def journal_of(self, run: BaseRun) -> JournalWriter | None:
        """The run's journal. It may begin only now, as a job can define its tasks inside its run."""
        if run not in self._journals:
            with self._locked():
                if run not in self._journals:
                    journal = None
                    with never_raise(f"journal job {run.job!r}"):
                        journal = self._find_or_begin(run)
                    self._journals[run] = journal
        return self._journals.get(run)

    def parameters_of(self, run: BaseRun, journal: JournalWriter) -> dict[str, str]:
        """Fingerprints of the parameters of a run, and of those around it that share its journal."""
        if run not in self._parameters:
            outer = _outer(run) if journal.run() is not run else None
            around = self.parameters_of(outer, journal) if outer else journal.header.parameters
            own = of_parameters(run.options.get("params")) if outer and isinstance(run, Run) else {}
            self._parameters[run] = around | {f"{name} of {valid_text(run.job)}": own[name] for name in own}
        return self._parameters[run]

    def on_start(self, run: Run) -> None:
        self._journals.pop(run, None)  # a Run object can be started again
        self._ordinals.pop(run, None)
        self._parameters.pop(run, None)
        if run.capturing or run.source != "python":
            return
        if outer := _outer(run):
            if (defined or self._journals.get(outer)) and (journal := self.journal_of(outer)):
                self._nest(run, journal)
            return
        with self._locked():
            self._ordinal(run)
            if (prepared := os.environ.get(REPLAY_VARIABLE)) and Path(prepared).exists():
                try:
                    self._take_over(run, Path(prepared))
                except (OSError, JournalError) as error:  # going on would repeat every task
                    raise ReplayStopped(f"runmeter: cannot replay: {error}") from error
        if defined:
            self.journal_of(run)

    def on_end(self, run: Run, event: Event) -> None:
        error = None if event.status == "success" else sys.exc_info()[1] or getattr(sys, "last_value", None)
        if nested := self._nested.pop(run, None):
            calls.close(*nested, event, error)
        elif (journal := self._journals.get(run)) and journal.run() is run and journal.lock:
            self._journals[run] = None
            try:
                self._end(run, journal, event, error)
            finally:
                journal.close()
                journal.lock.close()

    def _find_or_begin(self, run: BaseRun) -> JournalWriter | None:
        if not run.id or run.capturing:
            return None
        if run.is_open and run.emitter.guest:
            path = folder.find(folder.folder_for(run.settings), run.id)
            if path and not folder.is_archived(path):
                return JournalWriter(path, run)
            warn_once(
                "tasks here are not journaled: their run began in another process, which defines no task"
            )
            return None
        if (outer := _outer(run)) and (shared := self.journal_of(outer)):
            return shared
        return self._begin(run) if isinstance(run, Run) and run._is_wanted() else None

    def _ordinal(self, run: Run) -> _Ordinal:
        if run not in self._ordinals:
            params = run.options.get("params")
            before = self._latest.get(run.job, _Ordinal(-1, None, None))
            ordinal = _Ordinal(before.nth + 1, None if params is None else of_value(params), before.params)
            self._ordinals[run] = self._latest[run.job] = ordinal
        return self._ordinals[run]

    def _begin(self, run: Run) -> JournalWriter:
        header = JournalHeader(FORMAT, 0, utc_now(), run.id, valid_text(run.job), keep=_keeps(run))
        note_command(header)
        header.parameters = of_parameters(run.options.get("params"))
        ordinal = self._ordinal(run)
        header.nth, header.earlier = ordinal.nth, self._runs_with_tasks
        header.params = ordinal.params if ordinal.nth and ordinal.params != ordinal.previous_params else None
        if above := run.parent and run.parent.address():
            header.started_by = sorted({above.run_id, above.root_id})
        folder.make_private(home := folder.folder_for(run.settings))
        path, lock = home / f"{run.id}{folder.SUFFIX}", folder.ChainLock(home, run.id, RUNNING)
        try:
            with io.FileIO(path, "x", opener=open_private) as file:
                file.write(seal(header))
            return JournalWriter(path, run, lock)
        except (OSError, JournalError):
            path.unlink(missing_ok=True)
            lock.close()
            raise

    def _take_over(self, run: Run, prepared: Path) -> None:
        """Become the attempt that `replay` has prepared, if this is the run that it is meant for."""
        header, ordinal = folder.read_header(prepared), self._ordinal(run)
        is_next = header.params in (None, ordinal.params) if header.nth is None else ordinal.nth == header.nth
        if header.job != valid_text(run.job) or not is_next:
            return
        lock = folder.ChainLock(prepared.parent, header.chain, RUNNING)
        try:
            path = prepared.rename(prepared.with_name(f"{header.run}{folder.SUFFIX}"))
            if header.parameters != (parameters := of_parameters(run.options.get("params"))):
                header.parameters, records = parameters, folder.read(path).records
                with atomic_write(path) as file:  # which is where the run's workers look for them
                    file.writelines(seal_all(header, records))
            self._journals[run] = JournalWriter(path, run, lock)
        except BaseException:
            lock.close()
            raise
        run.id, run.options["replay_of"] = header.run, header.attempts[-1]

    def _nest(self, run: Run, journal: JournalWriter) -> None:
        assert run.parent
        step, task = valid_text(run.parent.path), f"run {valid_text(run.job)}"
        args = {"params": of_value(run.options.get("params"))}
        call = Call(*calls.enclosing(journal, run.parent), step, task, args)
        with journal:
            record = journal.matcher.decide(call, concurrent=False).record
            number = calls.note(journal, "start", call, record, run.id)
        self._journals[run], self._nested[run] = journal, (journal, number)
        if record and record.run:
            run.options["replay_of"] = record.run

    def _end(self, run: Run, journal: JournalWriter, event: Event, error: BaseException | None) -> None:
        header = journal.header
        with journal:
            self._runs_with_tasks += journal.length > 1
            if journal.halted:
                event.status = run.status = "failure"
                event.message = journal.halted
            elif event.status != "success" and event.message != journal.last_error:
                journal.append("error", **calls.failure(event, error))
            succeeded = event.status == "success"
            has_open_child = any(entry.run for entry in journal.in_flight.values())
            is_resolved = succeeded and not (has_open_child or journal.has_failed_child)
            journal.append("end", message="partial" if succeeded and not is_resolved else event.status)
        if not is_resolved or header.attempts:
            journal.sync()
        journal.close()
        if succeeded and (missed := journal.matcher.unreached()):
            names = ", ".join(sorted({record.task for record in missed}))
            warn_once(
                f"the replay did not reach {len(missed)} of the calls that had finished before ({names})"
            )
        if is_resolved:
            dependencies.forget_values()
            folder.retire(journal.path.parent, header, header.keep or _keeps(run))

    def _reset_lock(self) -> None:
        self._lock = threading.RLock()

    def _locked(self) -> AbstractContextManager[object]:
        hooks.after_fork(self._reset_lock)
        return self._lock


journals = Journals()


def check_outsider(task: str, run: BaseRun) -> None:
    """A replay has called a task outside the run that it resumes."""
    prepared = Path(os.environ[REPLAY_VARIABLE])
    with suppress(JournalError):
        # The recorded command reached its run before any other run's task, so that run is not coming.
        if run.id and (header := folder.read_header(prepared)).nth is not None:
            raise ReplayStopped(f"runmeter: replay stopped: expected job {header.job}, but {run.job} began")
    warn_once(f"task {task} is outside the run that is being replayed, so it is not skipped")


def _outer(run: BaseRun) -> BaseRun | None:
    """The run that a replay would have to start in order to reach this one. A separate program has none."""
    outer = run.parent.run if run.parent else None
    if not (outer and outer.id and outer.is_open):
        return None
    return outer if is_worker() or not outer.emitter.guest else None


def _keeps(run: Run) -> bool:
    chosen = run.options.get("keep_journals")
    return run.settings.keep_journals if chosen is None else bool(chosen)
