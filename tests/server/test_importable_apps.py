"""The ASGI app under uvicorn's own command, and the Faust app under Faust's."""

import signal
import sys

import psutil
import pytest

from tests.support.samples import a_run
from tests.support.server import Process, Server, eventually
from tests.support.store import rows


@pytest.mark.slow
def test_uvicorn_serves_the_gateway_the_api_the_pages_and_the_watch(tmp_path):
    server = Server(tmp_path, "--factory", "runmeter_server.app:create_app")
    server.program = [sys.executable, "-m", "uvicorn"]
    try:
        server.start().wait_for_output("Uvicorn running")
        failure = {"run_id": "a", "job": "nightly", "kind": "run_end", "status": "failure"}
        assert server.request("/api/v1/events", failure) == (200, {"accepted": 1, "refused": []})
        server.settings = server.settings.override(TOKEN=server.token("read"))
        server.expect("SELECT job, kind FROM incidents", [("nightly", "failed")])
        status, page = server.request("/runs", scope="read")
        assert (status, "nightly" in page) == (200, True)
        assert server.stop() == 0
        assert "Traceback" not in server.output
    finally:
        server.kill()


def test_faust_runs_a_worker(tmp_path, kafka, clickhouse, remote_store, unique):
    worker = Process(tmp_path, "-A", "runmeter_server.worker", "worker", KAFKA=kafka, CLICKHOUSE=clickhouse)
    worker.program = [sys.executable, "-m", "faust"]
    try:
        worker.start().wait_for_output("OK ^")
        Server(tmp_path).send(a_run(unique), KAFKA=kafka)
        query = f"SELECT events_received FROM runs WHERE run_id = '{unique}'"
        eventually(lambda: rows(remote_store, query), [(9,)])
        sockets = psutil.Process(worker.process.pid).net_connections()
        assert psutil.CONN_LISTEN not in {
            socket.status for socket in sockets
        }  # Faust's own web server is off
        assert worker.stop(signal.SIGTERM) == 0
        assert "Traceback" not in worker.output
    finally:
        worker.kill()
