"""What the gateway acknowledges with no broker is on the disk, as the system calls show."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.server import Server, eventually

EVENTS = [
    {"run_id": "synced", "kind": "step_start", "step": "load"},
    {"run_id": "synced", "kind": "meter", "label": "rows", "count": 5},
    {"run_id": "synced", "kind": "nonsense"},
]
TABLES = ("events", "run_folds", "step_folds", "meter_folds", "refusals")


@pytest.fixture
def traced(tmp_path):
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    server = Server(tmp_path)
    calls = "trace=/^(f(data)?sync|rename.*|sendto|sendmsg)$"
    server.program = [
        "strace",
        "-fy",
        "--seccomp-bpf",
        "-e",
        calls,
        "-o",
        tmp_path / "trace",
        *server.program,
    ]
    yield server.start().wait_until_ready()
    server.kill()


@pytest.mark.slow
def test_each_file_of_each_table_is_synced_before_the_answer(traced):
    assert traced.request("/api/v1/events", EVENTS)[0] == 422
    trace = traced.home / "trace"
    eventually(lambda: "HTTP/1.1 422" in trace.read_text())
    before_the_answer = trace.read_text().partition("HTTP/1.1 422")[0]

    for table in TABLES:
        folder = (traced.home / "clickhouse" / "data" / "runmeter" / table).resolve()
        [part] = folder.glob("all_*")
        _, renamed, since = before_the_answer.partition(f', "{part}/"')  # from its temporary name
        assert renamed
        assert {*part.iterdir(), part, folder} <= synced(since)


def synced(trace):
    return {Path(path) for path in re.findall(r"sync\(\d+<([^>]+)>", trace)}
