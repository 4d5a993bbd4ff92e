"""Input past a limit is refused, by a server whose memory is capped, which then carries on."""

import gzip
import http.client
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import psutil
import pytest

from runmeter_schemas.codec import FRAMES_TYPE, avro_prefix
from runmeter_schemas.limits import MAX_REQUEST_BYTES
from runmeter_server.gateway.routes import MAX_HELD_BYTES
from runmeter_warehouse.errors import QueryError
from runmeter_warehouse.reading.free_memory import free_memory
from runmeter_warehouse.reading.memory_budget import within_budget
from runmeter_warehouse.reading.reader import Reader
from runmeter_warehouse.reading.sandbox import run_sql
from tests.support.samples import a_run
from tests.support.server import eventually
from tests.support.store import put

EVENT = {"run_id": "fine", "kind": "heartbeat"}
DEEP = b"[" * 100_000 + b"]" * 100_000
HEADROOM = 2**30


@pytest.fixture(scope="module")
def capped(own_server):
    assert own_server.request("/api/v1/events", EVENT)[0] == 200
    if sys.platform == "linux":
        process = psutil.Process(own_server.process.pid)
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + HEADROOM,) * 2)
    yield own_server
    assert "Traceback" not in own_server.output


def begin_post(server, *headers):
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=60)
    connection.putrequest("POST", "/api/v1/events")
    for header in (("Authorization", f"Bearer {server.token('send')}"), *headers):
        connection.putheader(*header)
    connection.endheaders()
    return connection


CASES = {
    "2 GB of gzip": (lambda: gzip.compress(bytes(2**24)) * 128, 413),
    "broken gzip": (lambda: gzip.compress(b"{}" * 99)[:-9], 400),
    "millions of items": (lambda: gzip.compress(b"[" + b"0," * 15_000_000 + b"0]", 1), 413),
    "a million items": (lambda: b"[" + b"0," * 1_000_000 + b"0]", 413),
    "millions of lines": (lambda: gzip.compress(b"0\n" * 15_000_000, 1), 413),
    "deep nesting": (lambda: DEEP, 422),
    "deep nesting in an event": (
        lambda: b'{"run_id":"r","kind":"summary","label":"x","data":%b}' % DEEP,
        422,
    ),
    "Avro that claims 2**40 events": (
        lambda: avro_prefix() + b"\x02r" + bytes(19) + b"\x80" * 5 + b"\x40",
        422,
    ),
    "one huge event": (lambda: json.dumps({**EVENT, "message": "x" * 30_000_000}).encode(), 422),
}


@pytest.mark.parametrize("case", CASES)
def test_a_body_past_a_limit_is_refused(capped, case):
    body, status = CASES[case]
    assert capped.request("/api/v1/events", body())[0] == status
    assert capped.request("/api/v1/events", EVENT)[0] == 200


def test_millions_of_empty_frames_are_refused(capped):
    assert capped.request("/api/v1/events", bytes(2**24), headers={"Content-Type": FRAMES_TYPE})[0] == 413


def test_a_large_body_is_refused_before_it_is_read(capped):
    with closing(begin_post(capped, ("Content-Length", 2**40))) as connection:
        assert connection.getresponse().status == 413


def test_a_body_of_no_stated_length_is_cut_off(capped):
    with closing(begin_post(capped, ("Transfer-Encoding", "chunked"))) as connection:
        for _ in range(MAX_REQUEST_BYTES // 2**20 + 1):
            connection.send(b"100000\r\n" + b" " * 2**20 + b"\r\n")
        assert connection.getresponse().status == 413


def test_endless_headers_are_cut_off(capped):
    with closing(http.client.HTTPConnection(urlsplit(capped.url).netloc, timeout=60)) as connection:
        connection.send(b"GET /healthz HTTP/1.1\r\nX-Long: ")
        with pytest.raises(ConnectionError):
            for _ in range(64):
                connection.send(b"x" * 2**20)


def test_overload_answers_503_until_there_is_room(capped):
    with ExitStack() as stack:
        for _ in range(MAX_HELD_BYTES // MAX_REQUEST_BYTES):
            stack.enter_context(closing(begin_post(capped, ("Content-Length", MAX_REQUEST_BYTES))))
        eventually(lambda: capped.request("/api/v1/events", EVENT)[0], 503)
        assert capped.request("/healthz")[0] == 200
    eventually(lambda: capped.request("/api/v1/events", EVENT)[0], 200)


def test_a_client_over_the_rate_is_told_to_wait_and_loses_nothing(launch):
    server = launch("up", RATE_LIMIT=2)

    def burst():
        with ThreadPoolExecutor(8) as pool:
            return set(pool.map(lambda _: server.request("/api/v1/events", b"")[0], range(16)))

    eventually(lambda: burst() == {200, 429})
    assert server.request("/healthz")[0] == 200
    server.python("import runmeter; runmeter.start('patient').success()")
    eventually(
        lambda: server.request("/api/v1/sql", b"SELECT status FROM runs", "read"),
        (200, [{"status": "success"}]),
    )


def test_queries_fail_before_the_server_does_and_ingestion_goes_on(capped):
    heavy = [
        "SELECT length(groupArray(toString(number) || repeat('x', 200))) FROM numbers(9000000)",
        "SELECT length(groupArray(number)) FROM numbers(1000000000)",
        "SELECT repeat('x', 100000) FROM numbers(100000)",
        # This one is small in ClickHouse, and large as Python's objects.
        "SELECT arrayMap(x -> 1, range(1000)) FROM numbers(3000)",
    ]
    with ThreadPoolExecutor(len(heavy)) as pool:
        answers = pool.map(lambda query: capped.request("/api/v1/sql", query.encode(), "read"), heavy)
        assert capped.request("/api/v1/events", EVENT)[0] == 200
        for status, answer in answers:
            assert status == 400
            assert "MiB of memory" in answer["error"]
    assert capped.rows("SELECT run_id FROM runs WHERE run_id = 'fine'") == [("fine",)]


def test_a_request_that_outgrows_a_small_allowance_waits_for_the_large_one(warehouse):
    begun, outgrown, sizes = threading.Event(), threading.Event(), []

    def hold(_):
        begun.set()
        outgrown.wait(60)

    def large_answer(allowance):
        sizes.append(allowance.size)
        try:
            return run_sql(warehouse, "SELECT repeat('x', 1000000) FROM numbers(40)", allowance).data
        finally:
            outgrown.set()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(within_budget, hold)
        begun.wait(60)
        assert len(within_budget(large_answer)) == 40
    assert len(sizes) == 2
    assert sizes[0] < sizes[1]


def test_the_answers_of_a_page_share_one_allowance(warehouse):
    put(warehouse, a_run("a", note="x" * 10_000))
    reader = Reader(warehouse)
    reader.budget.left = 400_000
    assert len(reader.query("run_logs", run_id="a")) == 1
    with pytest.raises(QueryError, match="its answer is too large"):
        for _ in range(10):
            reader.query("run_logs", run_id="a")


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/jobs/one", "jobs/memory.max"), ("4:memory:/host", "memory/memory.limit_in_bytes")],
)
def test_a_cgroup_limits_the_memory_of_queries(tmp_path, line, file):
    (tmp_path / "cgroup").write_text(f"1:cpu:/\n{line}\n")
    (tmp_path / "jobs/one").mkdir(parents=True)
    (tmp_path / "jobs/one/memory.max").write_text("max\n")
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("1000000\n")
    assert free_memory(tmp_path, tmp_path) == 1_000_000
