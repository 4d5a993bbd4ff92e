import io
import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import apprise
import pytest

from runmeter_watch.delivery import worker
from tests.watch.rig import MONDAY, SECOND, Rig

ANSWER = b'{"ok": true, "requestId": "1"}'


class Hook(ThreadingHTTPServer):
    """A webhook on loopback. It answers with `status`, or `status(body)`, once `gate` is open."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.status = 200
        self.gate = threading.Event()
        self.gate.set()
        self.tried, self.taken, self.headers, self.paths = [], [], [], []


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        is_form = "form-urlencoded" in self.headers["Content-Type"]
        body = dict(parse_qsl(text)) if is_form else json.loads(text)
        hook = self.server
        hook.tried.append(body)
        hook.gate.wait()
        status = hook.status(body) if callable(hook.status) else hook.status
        if status == 200:
            hook.headers.append(self.headers)
            hook.paths.append(self.path)
            hook.taken.append(body)
        self.send_response(status)
        self.send_header("Content-Length", str(len(ANSWER)))
        self.send_header("Location", f"http://{hook.address}/elsewhere")
        self.end_headers()
        self.wfile.write(ANSWER)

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
def logged():
    """What a server's log would show. `caplog` also hears loggers that are cut off from it."""
    handler = logging.StreamHandler(io.StringIO())
    logging.root.addHandler(handler)
    yield handler.stream
    logging.root.removeHandler(handler)


@pytest.fixture
def watching(warehouse, tmp_path, hook, monkeypatch):
    """Start a watch with this configuration. Its `told()` gives the titles of all notifications so far."""
    rigs = []
    monkeypatch.setattr(worker, "FIRST_BACKOFF_S", 0.005)
    monkeypatch.setattr(worker, "MAX_BACKOFF_S", 0.05)
    monkeypatch.setattr(apprise.URLBase, "throttle", lambda *_, **__: None)

    def start(config="", now=MONDAY, notify=True, **settings):
        config += f'\n[notify.team]\nurl = "json://{hook.address}/alerts"' if notify else ""
        rigs.append(rig := Rig(warehouse, tmp_path, config, now, **settings))

        def told():
            rig.wait(6 * SECOND)
            rig.drain()
            return [alert["title"] for alert in hook.taken]

        rig.told = told
        return rig

    yield start
    for rig in rigs:
        rig.close()
