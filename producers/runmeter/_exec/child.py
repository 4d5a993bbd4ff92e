"""The program's process. It inherits what this one did, and gets once each signal meant for either."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from runmeter_common.diagnostics import never_raise, warn_once


def _signals(*names: str) -> set[int]:
    return {getattr(signal, name) for name in names if hasattr(signal, name)}


STOPPING = _signals("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
_FROM_KEYBOARD = _signals("SIGINT", "SIGQUIT", "SIGBREAK")
_IGNORED_BY_PYTHON = _signals("SIGPIPE", "SIGXFSZ")
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)  # which a second process brings on
_SI_KERNEL = 0x80  # marks a signal that no process sent, such as a terminal's
_GROUP_FOLLOWS_S = 0.05  # `timeout` and systemd signal one process first, and then the rest
_LAST_OUTPUT_S = 0.05  # for a program that is suspended to have put its terminal back
# Other programs may ignore a signal for themselves alone, and restore it for their children.
_PASS_ON_IGNORED = {"sh", "ash", "bash", "dash", "ksh", "zsh", "systemd", "flock", "time", "timeout", "xargs"}


class Child:
    """The program, and its signals on any system. Linux can do better, as it says who sent each."""

    stopped_by = 0  # the last signal that asked the program to stop
    stopped_at_terminal = False
    dies_of_closed_pipes = sys.platform != "win32"  # known once it has ended

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        for number in STOPPING | _signals("SIGUSR1", "SIGUSR2", "SIGALRM"):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup, which the program inherits
                signal.signal(number, self._forward)

    def start(self, command: Sequence[str], variables: Mapping[str, str], inlets: Mapping[int, int]) -> None:
        """`inlets` replace descriptors 1 and 2. Raises OSError if the program cannot be run."""
        self._process = _spawn(command, {**os.environ, **variables}, inlets, None)
        if self.stopped_by:
            self._process.send_signal(self.stopped_by)

    def wait(self) -> int:
        """The program's exit code, or minus the signal that killed it."""
        assert self._process
        return self._process.wait()

    def is_interrupted(self) -> bool:
        """Whether the program, which has ended, was killed, or this process has been asked to stop."""
        return bool(self.stopped_by or (self._process and self._process.returncode < 0))

    def on_next_stop(self, leave: Callable[[], object]) -> None:
        """Have `leave` called if this process is asked to stop, now that the program has ended."""
        for number in STOPPING:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda *_: leave())

    def _forward(self, number: int, _frame: object) -> None:
        if number in STOPPING:
            self.stopped_by = number
        # What is typed at a terminal has already reached the program.
        if self._process and not (number in _FROM_KEYBOARD and os.isatty(0)):
            self._process.send_signal(number)


class _LinuxChild(Child):
    """Blocks signals in every thread, and takes them one at a time with their senders."""

    def __init__(self) -> None:
        self._process = None
        self._witness: _Witness | None = None
        self._is_suspending = False
        self._ignored = _ignored_at_start()
        # The kernel sends these to a whole group, which is to stop, this process with it.
        self._taken = signal.valid_signals() - {signal.SIGTTIN, signal.SIGTTOU} - _IGNORED_BY_PYTHON
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._taken)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignoring it would discard the exit code

    def start(self, command: Sequence[str], variables: Mapping[str, str], inlets: Mapping[int, int]) -> None:
        environment = _first_environment() | {os.fsencode(n): os.fsencode(v) for n, v in variables.items()}
        self._process = _spawn(command, environment, inlets, self._restore_signals)
        with never_raise("tell which signals have reached the program"):
            self._witness = _Witness(self._process.pid)

    def wait(self) -> int:
        assert self._process
        while True:
            received = signal.sigwaitinfo(self._taken)
            if received.si_signo != signal.SIGCHLD:
                self._note(received)
                self._pass_on(self._process.pid, received)
                continue
            with suppress(OSError):  # the last chance to ask
                facts = _status_of(self._process.pid)
                self.dies_of_closed_pipes = not _lists(facts, signal.SIGPIPE, "SigIgn", "SigCgt")
            pid, status = os.waitpid(self._process.pid, os.WNOHANG | os.WUNTRACED)
            if pid and os.WIFSTOPPED(status):
                self._suspend(os.WSTOPSIG(status))
            elif pid:
                break
        self._process.returncode = os.waitstatus_to_exitcode(status)
        if self._witness:
            self._witness.dismiss()
        self.is_interrupted()  # a signal to the group may have ended the program before it was taken here
        return self._process.returncode

    def is_interrupted(self) -> bool:
        while received := signal.sigtimedwait(STOPPING, 0):
            self._note(received)
        return super().is_interrupted()

    def on_next_stop(self, leave: Callable[[], object]) -> None:
        self.is_interrupted()
        super().on_next_stop(leave)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPPING - self._mask)

    def _restore_signals(self) -> None:
        """Runs in the program's process, before the program does."""
        for number in (signal.SIGINT, signal.SIGCHLD, *_IGNORED_BY_PYTHON):
            signal.signal(number, signal.SIG_IGN if number in self._ignored else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def _note(self, received: "signal.struct_siginfo") -> None:
        number = received.si_signo
        if number in STOPPING and number not in self._ignored:
            self.stopped_by = number
            self.stopped_at_terminal = number in _FROM_KEYBOARD and received.si_code == _SI_KERNEL
        if number in (signal.SIGTSTP, signal.SIGCONT):
            self._is_suspending = number == signal.SIGTSTP

    def _pass_on(self, pid: int, received: "signal.struct_siginfo") -> None:
        number = received.si_signo
        if number == signal.SIGXCPU and received.si_code == _SI_KERNEL:
            return  # about this process's own time
        with suppress(OSError):  # the program may have become another user
            if self._witness and self._witness.also_got(received):
                if number in STOPPING:
                    signal.sigtimedwait([number], 0)  # the group's, if the first was for this process
                if os.getpgid(pid) == os.getpgrp():
                    return
            os.kill(pid, number)

    def _suspend(self, number: int) -> None:
        """Stop as the program has, so that a shell sees the job stop. A debugger's SIGSTOP is no matter."""
        pending = signal.sigpending()
        is_meant = self._is_suspending or signal.SIGTSTP in {number, *pending}
        if is_meant and signal.SIGCONT not in pending:
            signal.raise_signal(signal.SIGTSTP)  # a SIGCONT from now on cancels it
            time.sleep(_LAST_OUTPUT_S)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP])
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])


def new_child() -> Child:
    """Call it before any thread starts."""
    return _LinuxChild() if sys.platform == "linux" else Child()


_WITNESS = """
import os, _signal, sys
while question := sys.stdin.readline():
    number, seconds = question.split()
    got = _signal.sigtimedwait([int(number)], float(seconds))
    print(got and got.si_pid, flush=True)
os.kill(int(sys.argv[1]), _signal.SIGKILL)
"""


class _Witness:
    """An idle process in the same group, with signals blocked.

    Nothing in a signal says whether it was sent to this process or to its group, in which case the
    program has it already. The witness has it only then. It also passes on SIGKILL, which this process
    cannot: if this one vanishes, it kills the program.
    """

    def __init__(self, program: int) -> None:
        # Its command line must not match a pattern that is meant for runmeter or for the program.
        python = os.path.realpath(sys.executable)
        self._process = subprocess.Popen(
            [python, "-ISc", _WITNESS, str(program)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )

    def also_got(self, received: "signal.struct_siginfo") -> bool:
        assert self._process.stdin and self._process.stdout
        seconds = _GROUP_FOLLOWS_S if received.si_signo in STOPPING else 0
        with suppress(OSError):
            if os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT):
                self._process.send_signal(signal.SIGCONT)  # stopped with the group, and left behind
            self._process.stdin.write(f"{received.si_signo} {seconds}\n".encode())
            return self._process.stdout.readline() == b"%d\n" % received.si_pid
        return False

    def dismiss(self) -> None:
        self._process.kill()
        self._process.wait()


def _spawn(
    command: Sequence[str],
    environment: Mapping[Any, Any],
    inlets: Mapping[int, int],
    prepare: Callable[[], None] | None,
) -> "subprocess.Popen[bytes]":
    options: dict[str, Any] = {
        "stdout": inlets.get(1),
        "stderr": inlets.get(2),
        "env": environment,
        "close_fds": False,
        "preexec_fn": prepare,
    }
    if not command[0]:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    try:
        return subprocess.Popen(command, **options)
    except Exception as error:
        if not isinstance(error, OSError) or error.errno in _SHORTAGES:
            warn_once(f"the program runs unrecorded, in place of runmeter: {error!r}")
            if prepare:
                prepare()
            os.execvpe(command[0], list(command), environment)
        if error.errno != errno.ENOEXEC or not (script := shutil.which(command[0])):
            raise
        return subprocess.Popen(["/bin/sh", script, *command[1:]], **options)  # as a shell would


def _first_environment() -> dict[bytes, bytes]:
    """As this process got it. In the C locale, as under cron, Python has since changed LC_CTYPE."""
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return dict(os.environb)
    return {name: value for name, equals, value in (entry.partition(b"=") for entry in entries) if equals}


def _ignored_at_start() -> set[int]:
    """Python keeps no trace of how it found the two that it ignores, so the parent has to tell."""
    ignored: set[int] = {
        n for n in signal.valid_signals() - _IGNORED_BY_PYTHON if signal.getsignal(n) == signal.SIG_IGN
    }
    with suppress(OSError):
        status = _status_of(parent := os.getppid())
        program = os.fsdecode(Path(f"/proc/{parent}/cmdline").read_bytes().partition(b"\0")[0])
        if {status["Name"], Path(program).name.lstrip("-")} & _PASS_ON_IGNORED:
            ignored |= {number for number in _IGNORED_BY_PYTHON if _lists(status, number, "SigIgn")}
    return ignored


def _status_of(pid: int) -> dict[str, str]:
    lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    return {name: value for name, _, value in (line.partition(":\t") for line in lines)}


def _lists(status: Mapping[str, str], number: int, *fields: str) -> bool:
    """Whether a signal is in any of these sets of a process's status."""
    return any(int(status.get(field, "0"), 16) >> (number - 1) & 1 for field in fields)
