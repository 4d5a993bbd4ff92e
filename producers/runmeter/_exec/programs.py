"""Any program as a run. Whatever fails in the recording, the program runs and ends as it would bare."""

import errno
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from runmeter._exec.child import STOPPING, Child, new_child
from runmeter._exec.directives import OutputRecorder
from runmeter._exec.job_names import job_name
from runmeter._exec.relay import Relay
from runmeter._exec.streams import Recorded, Streams
from runmeter._recording import lifetime
from runmeter._recording.failures import AT_TERMINAL, Ending
from runmeter._recording.runs import Run, RunOptions
from runmeter._recording.steps import propagator
from runmeter._recording.values import cut, safe_command
from runmeter_common.diagnostics import never_raise, warn_once

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ProgramRun(Run):
    source = "exec"

    def _watch(self) -> None:
        lifetime.start_heartbeat()


def execute(
    command: Sequence[str], job: str | None, recorded: Recorded, **options: "Unpack[RunOptions]"
) -> NoReturn:
    """Run the program as a run, and end this process as the program ended."""
    streams, child = Streams(), new_child()
    recorder, variables = None, {}
    with never_raise("record the program"):
        run = _start_run(command, job, options)
        recorder, variables = OutputRecorder(run), propagator.variables(run)
        if run.emitter.spool:
            streams.attach(recorder, recorded)
    problem = None
    try:
        child.start(command, variables, streams.inlets)
    except OSError as error:
        code = 127 if error.errno == errno.ENOENT else 126
        warn_once(problem := f"cannot run {command[0]}: {error.strerror}")
    else:
        with never_raise("close the program's descriptors"):
            streams.let_go()
        code = child.wait()
        streams.finish(give_up=child.is_interrupted)
        if relay := streams.failed:
            code, problem = _after_lost_output(child, code, relay)
    with never_raise("record how the program ended"):
        if recorder:
            recorder.end(_ending_of(code, problem or (recorder.error_message() if code else ""), child))
        child.on_next_stop(lambda: _exit_like(code))
        lifetime.finish(stopping=bool(child.stopped_by))
    _exit_like(code)


def _start_run(command: Sequence[str], job: str | None, options: RunOptions) -> ProgramRun:
    given, line = options.get("params"), {}
    with never_raise("record the command line"):
        line["command"] = shlex.join(safe_command(command))
    options["params"] = line | (given if isinstance(given, dict) else {})
    with never_raise("name the job"):
        job = job or job_name(command)
    return ProgramRun(job or Path(command[0]).name, **options).start()


def _after_lost_output(child: Child, code: int, relay: Relay) -> tuple[int, str | None]:
    """The exit code and its cause, where a write that seemed to the program to succeed has failed."""
    error = relay.error
    assert error
    problem = f"cannot write the program's output: {error.strerror}"
    if isinstance(error, InterruptedError):
        return code or -child.stopped_by, problem
    if isinstance(error, ConnectionError):
        if code:
            return code, None
        return -signal.SIGPIPE if child.dies_of_closed_pipes else int(relay.failed_after_end), problem
    warn_once(problem)
    # The closed pipe that told the program of the error is not what it would have met bare.
    return code if code > 0 or -code in STOPPING else 1, problem


def _ending_of(code: int, cause: str, child: Child) -> Ending:
    if code == 0:
        return Ending("failure" if cause else "success", cause or None, 0)
    label = AT_TERMINAL if child.stopped_at_terminal and (code > 0 or -code == child.stopped_by) else None
    if code < 0:
        names = {member.value: member.name for member in signal.Signals}
        message = f"killed by {names.get(-code, f'signal {-code}')}"
        return Ending("stopped" if -code in STOPPING else "failure", message, 128 - code, label)
    message = f"exit code {code}: {cut(cause, 1000)}".removesuffix(": ")
    return Ending("stopped" if child.stopped_by else "failure", message, code, label)


def _exit_like(code: int) -> NoReturn:
    if code < 0 and sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core of ours would replace the program's
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        signal.raise_signal(-code)
    os._exit(128 - code if code < 0 else code)
