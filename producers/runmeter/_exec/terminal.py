"""Relays output to a terminal through a second one, so that the program still writes to a terminal."""

import fcntl
import os
import select
import signal
import termios
import tty
from contextlib import suppress

from runmeter._exec.relay import POLL_S, Relay, is_ready

_CRLF = termios.OPOST | termios.ONLCR


class TerminalRelay(Relay):
    """The program keeps the real terminal for its input, so the two have to act as one.

    The modes that it sets on its output, as curses does, are copied to the real terminal, and that
    one's size is copied back.
    """

    _idle_ms = int(POLL_S * 1000)

    def _open(self) -> tuple[int, int]:
        source, inlet = os.openpty()
        self._name, self._has_input = os.ttyname(inlet), os.isatty(0)
        termios.tcsetattr(inlet, termios.TCSANOW, termios.tcgetattr(self._target))
        fcntl.ioctl(inlet, termios.TIOCSWINSZ, _size_of(self._target))
        self._modes = termios.tcgetattr(source)
        return source, inlet

    def _receive(self) -> bytes:
        chunk = b""
        with suppress(OSError):  # a terminal's way to say that it has been closed
            chunk = super()._receive()
            if chunk.endswith(b"\r") and is_ready(self._source, select.POLLIN):
                chunk += os.read(self._source, 1)
        # The real terminal will put the carriage returns in again.
        adds_returns = termios.tcgetattr(self._source)[tty.OFLAG] & _CRLF == _CRLF
        return chunk.replace(b"\r\n", b"\n") if adds_returns else chunk

    def _attend(self) -> None:
        with suppress(termios.error, OSError):  # the real terminal has hung up
            if (modes := termios.tcgetattr(self._source)) != self._modes:
                self._modes = modes
                termios.tcsetattr(self._target, termios.TCSANOW, modes)
            if (size := _size_of(self._target)) != _size_of(self._source):
                fcntl.ioctl(self._source, termios.TIOCSWINSZ, size)
                os.killpg(os.getpgrp(), signal.SIGWINCH)  # the program may have asked too early
            if is_ready(self._target, select.POLLIN) and self._is_being_read():
                os.write(self._source, os.read(self._target, 1024))

    def _is_being_read(self) -> bool:
        """Whether the program waits for keys from its output, as pagers do."""
        if not self._modes[tty.LFLAG] & termios.ICANON and not self._has_input:
            return True
        probe = os.open(self._name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            os.read(probe, 0)  # refused while another read is under way
        except BlockingIOError:
            return True
        finally:
            os.close(probe)
        return False

    def _hand_over(self) -> None:
        self._modes[tty.OFLAG] &= ~termios.OPOST
        termios.tcsetattr(self._source, termios.TCSANOW, self._modes)
        super()._hand_over()


def _size_of(terminal: int) -> bytes:
    return fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8))
