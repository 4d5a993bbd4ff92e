"""Starts a job again, with a journal prepared from its last attempt."""

import os
import shlex
import signal
import stat
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from runmeter._journal import folder
from runmeter._journal.attempts import RUNNING, journals
from runmeter._journal.entries import Contents, JournalHeader, RecordedCall, seal_all
from runmeter._journal.errors import JournalError, ReplayStopped
from runmeter._journal.inheriting import inherit
from runmeter._process.context import REPLAY_VARIABLE
from runmeter_common.clock import utc_now
from runmeter_common.diagnostics import warn_once
from runmeter_common.files import atomic_write
from runmeter_common.settings import Settings

Command = Sequence[str] | Callable[[], object]


@dataclass(frozen=True)
class Replay:
    """What a replay did or, in a dry run, would do."""

    replay_of: str
    calls: list[tuple[str, bool]]  # each known call's step, and whether it has a result to reuse
    command: Command
    run_id: str | None = None
    exit_code: int | None = None

    @property
    def skipped(self) -> list[str]:
        return [step for step, has_result in self.calls if has_result]


def replay(
    run_id: str,
    command: Command | None = None,
    *,
    from_entry: int | None = None,
    dry_run: bool = False,
    reuse: Sequence[str] = (),
    rerun: Sequence[str] = (),
) -> Replay:
    """Run a job again, skipping the tasks that finished, and wait for it. Raises `JournalError` if it cannot.

    `command` replaces the recorded one, and may be a function that starts the run in this process.
    `reuse` and `rerun` name the tasks, or give patterns, for which to do that if they have changed.
    """
    home = folder.folder_for(Settings.load())
    if not (path := folder.find(home, run_id) or folder.find_beneath(home, run_id)):
        raise JournalError(
            f"no journal of run {run_id} is in {home}. A journal is deleted when its run succeeds, "
            "and only Python jobs with tasks can be replayed, where their journals are"
        )
    try:
        with _exclusive(home, named := folder.read_header(path)):
            latest_path, latest = folder.latest_attempt(home, path, named)
            path = latest_path if from_entry is None else path
            contents = folder.read(path)
            _check(path, contents, from_entry)
            records = inherit(contents, from_entry)
            calls = [(call.step, bool(call.result)) for call in records if call.result or not call.run]
            if dry_run:
                return Replay(latest.run, calls, command or latest.command)
            job = command or _recorded_command(latest_path, latest)
            header = _next_header(contents.header, latest, len(records), reuse, rerun)
            header.nth = None if command else header.nth
            with _prepared(home, header, records) as prepared:
                code = _execute(job, None if command else latest.cwd, prepared)
                if prepared.exists():
                    raise JournalError(
                        f"the command ended, with code {code}, before starting job {header.job}"
                    )
            return Replay(latest.run, calls, job, header.run, code or int(_was_stopped(home, header.run)))
    except OSError as error:
        raise JournalError(f"cannot replay run {run_id}: {error}") from error


@contextmanager
def _exclusive(home: Path, header: JournalHeader) -> Iterator[None]:
    with closing(folder.ChainLock(home, header.chain, "being replayed")):
        # The job of a replay that was killed may yet start. It must find nothing to take over.
        for abandoned in home.glob(f".{header.chain}.*.prepared"):
            abandoned.unlink(missing_ok=True)
        folder.ChainLock(home, header.chain, RUNNING).close()
        yield


def _check(path: Path, contents: Contents, from_entry: int | None) -> None:
    header, _, entries = contents
    succeeded = entries and entries[-1].type == "end" and entries[-1].message == "success"
    if from_entry is None and (succeeded or folder.is_archived(path)):
        raise JournalError(f"run {header.run} or its replay succeeded. To play it again, add `--from N`")
    if from_entry is not None and not 1 <= from_entry <= len(entries) + 1:
        raise JournalError(f"run {header.run} has entries 1 to {len(entries) + 1}, and no entry {from_entry}")
    if header.gaps:
        warn_once("some entries of this journal could not be written, so tasks that finished may run again")


def _recorded_command(path: Path, header: JournalHeader) -> list[str]:
    status = path.stat()
    if not header.command:
        raise JournalError("the run began in a session or a worker, so give the job's command after `--`")
    if hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & stat.S_IWOTH):
        problem = "another user could have written the journal"
    elif header.command_is_masked:
        problem = "the job's command held a secret, which was not recorded"
    elif header.earlier:
        problem = "the job's command made other runs before this one, and will repeat all their tasks"
    else:
        return header.command
    shown = shlex.join(header.command)
    raise JournalError(f"{problem}. To go on, give a command after `--`. In {header.cwd}, it was: {shown}")


def _next_header(
    source: JournalHeader, latest: JournalHeader, records: int, reuse: Sequence[str], rerun: Sequence[str]
) -> JournalHeader:
    return replace(
        latest,
        gaps=source.gaps,
        ts=utc_now(),
        run=os.urandom(16).hex(),
        started_by=[],
        attempts=[*latest.attempts, latest.run],
        records=records,
        reuse=[reuse] if isinstance(reuse, str) else list(reuse),
        rerun=[rerun] if isinstance(rerun, str) else list(rerun),
    )


@contextmanager
def _prepared(home: Path, header: JournalHeader, records: list[RecordedCall]) -> Iterator[Path]:
    """The next attempt's journal, which the job takes over by renaming it."""
    path = home / f".{header.chain}.{header.run}.prepared"
    with atomic_write(path) as file:
        file.writelines(seal_all(header, records))
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def _was_stopped(home: Path, run_id: str) -> bool:
    """A job can catch the stop, or lose it in a thread, and still exit with 0."""
    path = home / f"{run_id}{folder.SUFFIX}"
    return path.exists() and any(entry.halts for entry in folder.read(path).entries)


def _execute(command: Command, cwd: str | None, prepared: Path) -> int:
    if callable(command):
        journals.attach()
        os.environ[REPLAY_VARIABLE] = str(prepared)
        try:
            command()
        except ReplayStopped:
            return 1
        finally:
            del os.environ[REPLAY_VARIABLE]
        return 0
    words = shlex.split(command) if isinstance(command, str) else command
    process = subprocess.Popen(words, cwd=cwd, env={**os.environ, REPLAY_VARIABLE: str(prepared)})
    with _passing_signals_to(process):
        code = process.wait()
    return 128 - code if code < 0 else code


@contextmanager
def _passing_signals_to(process: "subprocess.Popen[bytes]") -> Iterator[None]:
    before = {}
    with suppress(ValueError):  # not the main thread
        before[signal.SIGTERM] = signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        before[signal.SIGINT] = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the job itself
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
