"""The short form of the trial: each kind of fault once, in each mode."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.__main__ import name_of
from tests.faults.faults import ANYWHERE, WITH_A_BROKER, replay

FAULTS = {"kafka": [*ANYWHERE, *WITH_A_BROKER, replay], "no broker": [*ANYWHERE, replay]}
MODES = {"kafka": [], "no broker": ["--no-broker"]}


@pytest.fixture(scope="module")
def trials():
    """Side by side, since much of each is waiting."""
    started = {
        mode: subprocess.Popen(
            [
                sys.executable,
                "-m",
                "tests.faults",
                "--events=100000",
                f"--faults={len(FAULTS[mode])}",
                *options,
            ],
            cwd=Path(__file__).parents[2],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for mode, options in MODES.items()
    }
    yield started
    for trial in started.values():
        with trial:
            trial.terminate()


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("mode", MODES)
def test_nothing_is_lost_or_counted_twice(trials, mode):
    output = trials[mode].stdout.read()
    assert trials[mode].wait() == 0, output
    assert output.count("audit: 0 differences") == 2
    assert [fault for fault in FAULTS[mode] if f" 1  {name_of(fault)}\n" not in output] == []
