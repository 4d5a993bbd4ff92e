"""Any program as a run."""

import errno
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NoReturn, Unpack

from runmeter import lifetime, propagation
from runmeter.failures import Verdict
from runmeter.marks import OutputReader
from runmeter.notices import say
from runmeter.relay import Relay
from runmeter.runs import Run, RunOptions
from runmeter.values import cut
from runmeter_schemas.masking import mask_value

Recorded = Literal["all", "stderr", "none"]


def _signals(*names: str) -> list[int]:
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


_STOPPING = _signals("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
_FORWARDED = _STOPPING + _signals("SIGUSR1", "SIGUSR2", "SIGALRM", "SIGWINCH")
_FROM_KEYBOARD = _signals("SIGINT", "SIGQUIT", "SIGBREAK", "SIGWINCH")


class ProgramRun(Run):
    source = "exec"

    def __init__(self, job: str, command: Sequence[str], **options: Unpack[RunOptions]) -> None:
        given = options.get("params")
        line = shlex.join(mask_value(list(command)))
        options["params"] = {"command": line, **(given if isinstance(given, dict) else {})}
        super().__init__(job, **options)
        self.command = list(command)
        self._process: subprocess.Popen[bytes] | None = None
        self._relays: dict[str, Relay] = {}
        self._received: list[int] = []

    def _watch(self) -> None:
        lifetime.keep_pulse()

    def execute(self, recorded: Recorded = "all") -> int:
        """Run the program to its end. Returns its exit code, or minus the signal that killed it."""
        for number in _FORWARDED:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup, which the program inherits
                signal.signal(number, self._forward)
        self.start()
        reader = OutputReader(self)
        if self.emitter.spool:
            streams = _streams(recorded)
            self._relays = {name: Relay(streams[name], partial(reader.read, name)) for name in streams}
        try:
            code = self._wait(self._spawn())
            verdict = self._verdict_on(code, reader.last_error_line)
        except OSError as error:
            code = 127 if error.errno == errno.ENOENT else 126
            problem = f"cannot run {self.command[0]}: {error.strerror}"
            say(problem)
            verdict = Verdict("failure", problem, code)
        if verdict.status == "failure":
            self.log.error(verdict.message, code=verdict.code)
        reader.end_steps(verdict.status)
        self.end(*verdict)
        return code

    def _spawn(self) -> "subprocess.Popen[bytes]":
        inlets = {name: relay.inlet for name, relay in self._relays.items()}
        options: dict[str, Any] = {
            "stdout": inlets.get("stdout", inlets.get("output")),
            "stderr": inlets.get("stderr", inlets.get("output")),
            "env": _environment() | propagation.variables(self),
            "close_fds": False,
        }
        try:
            return subprocess.Popen(self.command, **options)
        except OSError as error:
            if error.errno != errno.ENOEXEC or not (script := shutil.which(self.command[0])):
                raise
            return subprocess.Popen(["sh", script, *self.command[1:]], **options)  # as a shell would
        finally:
            for inlet in inlets.values():
                os.close(inlet)

    def _wait(self, process: "subprocess.Popen[bytes]") -> int:
        early = list(self._received)
        self._process = process
        for number in early:
            process.send_signal(number)
        for relay in self._relays.values():
            relay.start()
        code = process.wait()
        for relay in self._relays.values():
            relay.finish()
        return code

    def _forward(self, number: int, _frame: object) -> None:
        if number in _STOPPING:
            self._received.append(number)
        for relay in self._relays.values():
            relay.match_size()
        # What is typed at a terminal has already reached the program, which must not get it twice.
        if self._process and not (number in _FROM_KEYBOARD and _in_foreground()):
            self._process.send_signal(number)

    def _verdict_on(self, code: int, last_line: str) -> Verdict:
        if code == 0:
            return Verdict("success", None, 0)
        if code < 0:
            names = {member.value: member.name for member in signal.Signals}
            message = f"killed by {names.get(-code, f'signal {-code}')}"
            return Verdict("stopped" if -code in _STOPPING else "failure", message, 128 - code)
        message = f"exit code {code}: {cut(last_line, 1000)}".removesuffix(": ")
        return Verdict("stopped" if self._received else "failure", message, code)


def exit_like(code: int) -> NoReturn:
    """End this process as the program ended."""
    lifetime.finish()
    if code < 0 and sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core of ours would replace the program's
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(128 - code if code < 0 else code)


def _streams(recorded: Recorded) -> dict[str, int]:
    """The descriptors to read, by channel name. Python gives a closed one no stream."""
    streams = {"stdout": 1} if recorded == "all" and sys.stdout else {}
    if recorded != "none" and sys.stderr:
        streams["stderr"] = 2
    # Two streams into one place stay in order only if they travel together.
    if len(streams) == 2 and os.path.sameopenfile(1, 2) and not _is_discarded(1):
        return {"output": 1}
    return streams


def _is_discarded(descriptor: int) -> bool:
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        return os.path.sameopenfile(descriptor, nowhere.fileno())


def _environment() -> dict[str, str]:
    variables = dict(os.environ)
    # In the C locale, as under cron, Python sets this for itself. The program should not see it.
    if sys.flags.utf8_mode and "PYTHONUTF8" not in variables and variables.get("LC_CTYPE") == "C.UTF-8":
        del variables["LC_CTYPE"]
    return variables


def _in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
