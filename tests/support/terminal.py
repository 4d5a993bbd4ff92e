"""A program at a terminal of its own, and the person in front of it."""

import fcntl
import os
import select
import struct
import termios

from tests.support.server import SERVER_PYTHON

_LOGIN = [SERVER_PYTHON, "-ISc", "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"]


class Terminal:
    """`start(command, stdin=...)` starts a process. `shown` is what has appeared so far."""

    def __init__(self, start, command):
        self.keyboard, self._device = os.openpty()
        fcntl.ioctl(self._device, termios.TIOCSWINSZ, struct.pack("4H", 24, 123, 0, 0))
        self.process = start([*_LOGIN, *command], stdin=self._device)
        self.shown = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.keyboard)
        os.close(self._device)

    def expect(self, text):
        while text not in self.shown:
            assert select.select([self.keyboard], [], [], 60)[0], self.shown
            self.shown += os.read(self.keyboard, 4096)

    def type(self, keys):
        os.write(self.keyboard, keys)

    def end(self):
        """The exit code, all that was shown, and the modes that the terminal is left in."""
        code = self.process.wait(90)
        while select.select([self.keyboard], [], [], 0.02)[0]:
            self.shown += os.read(self.keyboard, 4096)
        return code, self.shown, termios.tcgetattr(self._device)
