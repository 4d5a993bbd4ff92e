"""A job's machine, which runs one job after another."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from tests.faults import tally
from tests.faults.disks import Disk
from tests.support.server import RUNMETER, environment, eventually

# What a full disk leaves in memory must be shipped before the exit, however long the outage.
CRAMPED = {"SPOOL_MB": 0.5, "EXIT_WAIT": 900}


class Host:
    """A cramped host has a small spool on a disk that may fill. Others have the default settings."""

    def __init__(self, folder, site, settings, cramped, run_size, stack):
        self.folder, self.site, self.run_size = folder, site, run_size
        self.home = folder / "home"
        self.disk = Disk(self.home, stack) if cramped else None
        self.kept = folder / "kept"
        self.kept.mkdir(parents=True)
        self.env = environment(HOME=self.home, **settings, **CRAMPED if cramped else {})
        self.log = folder / "output.log"
        self.lock = threading.Lock()
        self.orders = {"from": os.getpid(), "allowance": 0, "clock_error_s": 0, "stop": False}
        self.tallies = []
        self._earlier_events = 0
        self._ordering = threading.Lock()
        self._chance = random.Random(folder.name)
        self.order()
        self._start_job()
        stack.callback(self.kill_job)

    def order(self, **orders):
        with self._ordering:
            self.orders |= orders
            (draft := self.folder / "draft").write_text(json.dumps(self.orders))
            draft.rename(self.folder / "orders")

    @property
    def events(self):
        return self._earlier_events + tally.events_so_far(self.tallies[-1])

    def tend(self):
        """Start the next job if one has ended. Whatever happens to runmeter, a job must end well."""
        if (code := self.job.poll()) is not None:
            assert code in (0, -signal.SIGKILL), f"a job exited with {code}; see {self.log}"
            if not self.orders["stop"]:
                self._earlier_events = self.events
                self._start_job()

    def kill_job(self):
        job = self.job
        job.kill()
        job.wait()

    def backlog(self):
        """The spool's files, with their sizes."""
        sizes = {}
        for path in self.home.glob("spool/*/*.v1"):
            with suppress(FileNotFoundError):
                sizes[path] = path.stat().st_size
        return sizes

    def keep_segments(self):
        """Give each a second name, so that it can be sent again long after it was acknowledged."""
        for path in () if self.disk else self.backlog():
            with suppress(FileNotFoundError, FileExistsError):
                (self.kept / path.name).hardlink_to(path)

    def restore_segments(self):
        for folder in self.home.glob("spool/*"):
            for path in self.kept.iterdir():
                path.rename(folder / path.name)

    def flush(self):
        def emptied():
            if any(self.backlog().values()):
                self._launch([*RUNMETER, "flush"]).wait()
            return not any(self.backlog().values())

        eventually(emptied, timeout=600)

    def _start_job(self):
        sizes = [self._chance.randint(1, self.run_size) for _ in range(1 if self.disk else 4)]
        path = self.folder / f"{self.folder.name}-{len(self.tallies)}"
        tally.make_room(path, sum(sizes))
        self.tallies.append(path)
        arguments = map(str, [path, self.folder / "orders", self._earlier_events, *sizes])
        self.job = self._launch([sys.executable, "-m", "tests.faults.job", *arguments])

    def _launch(self, command):
        with self.log.open("ab") as log:
            return subprocess.Popen(
                command, env=self.env, cwd=Path(__file__).parents[2], stdout=log, stderr=log
            )
