"""Runs jobs, as scripts or in this process, and looks at what they leave behind."""

import json
import os
import subprocess
import sys
import textwrap

import pytest
from click.testing import CliRunner

import runmeter
from runmeter_cli.main import main

PRELUDE = """
import os, sys, time, runmeter
from pathlib import Path

def did(what):
    with open(Path(__file__).with_name("executed"), "a") as file:
        file.write(f"{what}\\n")

def fail_until_fixed():
    if not Path(__file__).with_name("fixed").exists():
        raise ValueError("not fixed")
"""


class Broken(Exception):
    pass


class Host:
    def __init__(self, folder):
        self.folder = folder
        self.journals = folder / "journals"
        self.is_broken = True

    def write(self, code):
        (self.folder / "job.py").write_text(PRELUDE + textwrap.dedent(code))

    def python(self, *arguments, **environment):
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=self.folder,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def fail(self, code, *arguments, **environment):
        """Run a script that fails, and return its run id."""
        self.write(code)
        done = self.python("job.py", *arguments, **environment)
        assert done.returncode != 0, done.stderr
        assert len(self.live) == 1, done.stderr
        return self.live[0]

    def fix(self):
        self.is_broken = False
        (self.folder / "fixed").touch()

    def check(self):
        if self.is_broken:
            raise Broken("not fixed")

    def fail_here(self, body, **options):
        """Run `body` in a run that fails, by its end. Returns its id, and the job, now fixed."""
        ids = []

        def job():
            with runmeter.run("job", **options) as run:
                ids.append(run.id)
                body()
                self.check()

        with pytest.raises(Broken):
            job()
        self.fix()
        return ids[0], job

    def cli(self, *arguments, **options):
        return CliRunner(**options).invoke(main, list(map(str, arguments)), catch_exceptions=False)

    def rows(self, *arguments):
        apart = {"mix_stderr": False} if hasattr(CliRunner(), "mix_stderr") else {}  # before click 8.2
        done = self.cli(*arguments, "--format", "json", **apart)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    def path(self, run_id):
        return self.journals / f"{run_id}.journal"

    @property
    def live(self):
        return [path.stem for path in self.journals.glob("*.journal")]

    def executed(self):
        """What scripts have done since the last call."""
        path = self.folder / "executed"
        lines = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return lines
