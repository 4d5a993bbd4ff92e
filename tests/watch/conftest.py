import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.watch.rig import MONDAY, SECOND, Rig


class Hook(ThreadingHTTPServer):
    """A webhook on loopback. It answers with `status`, once `gate` is open."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.status = 200
        self.gate = threading.Event()
        self.gate.set()
        self.tried, self.taken, self.headers = [], [], []


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        hook = self.server
        hook.tried.append(body)
        hook.gate.wait()
        status = hook.status
        if status == 200:
            hook.headers.append(self.headers)
            hook.taken.append(body)
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.send_header("Location", f"http://{hook.address}/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    with Hook() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.gate.set()
        server.shutdown()


@pytest.fixture
def watching(warehouse, tmp_path, hook):
    """Start a watch with this configuration. Its `told()` gives the titles of all notifications so far."""
    rigs = []

    def start(config="", now=MONDAY, notify=True):
        config += f'\n[notify.team]\nurl = "json://{hook.address}/alerts"' if notify else ""
        rigs.append(rig := Rig(warehouse, tmp_path, config, now))

        def told():
            rig.wait(6 * SECOND)
            rig.drain()
            return [alert["title"] for alert in hook.taken]

        rig.told = told
        return rig

    yield start
    for rig in rigs:
        rig.close()
