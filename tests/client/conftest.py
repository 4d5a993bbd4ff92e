import socket
import subprocess
import sys
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from runmeter.testing import capture
from tests.support.server import RUNMETER, environment

# It decodes with the server's own code, which needs Python 3.11.
collect_ignore = ["test_containment.py"] if sys.version_info < (3, 11) else []


class Host:
    """A job's machine: a home of its own, and a token for the shared server. JOB is the job's name."""

    def __init__(self, folder, server, job):
        self.folder, self.server, self.job = folder, server, job
        self.home = folder / "home"
        self.settings = {"HOME": self.home, "URL": server.url, "TOKEN": server.token("send")}
        self.started = []

    def env(self, **settings):
        return environment(**self.settings | settings) | {"JOB": self.job}

    def script(self, code, name="job.py"):
        path = self.folder / name
        path.write_text(f"import os, sys, time, runmeter\nJOB = {self.job!r}\n{textwrap.dedent(code)}")
        return path

    def start(self, command, settings=None, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        env = self.env(**settings or {})
        self.started.append(subprocess.Popen(command, env=env, cwd=self.folder, **pipes | options))
        return self.started[-1]

    def run(self, command, input=b"", **settings):
        # A busy test machine may need longer than a job would wait.
        process = self.start(command, {"EXIT_WAIT": 60} | settings)
        out, err = process.communicate(input, timeout=120)
        return subprocess.CompletedProcess(command, process.returncode, out, err.decode())

    def python(self, code, returncode=0, **settings):
        done = self.run([sys.executable, self.script(code)], **settings)
        assert done.returncode == returncode, done.stderr
        return done

    def start_python(self, code, **settings):
        """Returns once the script has printed a line."""
        process = self.start([sys.executable, "-u", self.script(code)], settings)
        assert process.stdout.readline(), process.stderr.read()
        return process

    def flush(self, **settings):
        return self.run([*RUNMETER, "flush"], **settings)

    def spooled(self):
        return sorted(self.home.glob("spool/*/*.v1"))

    def rows(self, columns, view="runs", rest=""):
        """From the runs of every job whose name starts with this test's."""
        mine = f"SELECT run_id FROM runs WHERE startsWith(job, '{self.job}')"
        return self.server.rows(f"SELECT {columns} FROM {view} WHERE run_id IN ({mine}) {rest}")


class Gate(ThreadingHTTPServer):
    """An address that refuses connections until opened, and then passes requests to the real server."""

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), _Pass, bind_and_activate=False)
        self.server_bind()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.behind = server
        self.bodies = []
        self.lose_answers = 0
        self.serving = False

    def hang(self):
        self.server_activate()

    def open(self):
        self.server_activate()
        self.serving = True
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """Clients that gave up are expected."""


class _Pass(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, b"{}")

    def do_POST(self):
        gate = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        gate.bodies.append(body)
        status, _ = gate.behind.request(
            self.path, body, headers={"Content-Type": self.headers["Content-Type"]}
        )
        if gate.lose_answers:
            gate.lose_answers -= 1
            self.connection.shutdown(socket.SHUT_RDWR)
        else:
            self.answer(status, b'{"refused": []}')

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def host(tmp_path, server, unique):
    yield (host := Host(tmp_path, server, unique))
    for process in host.started:
        with process:
            process.kill()


@pytest.fixture
def gate(host):
    """The host's destination, down at first. Its jobs wait at exit as they do by default."""
    with Gate(host.server) as gate:
        host.settings["URL"] = gate.url
        yield gate
        if gate.serving:
            gate.shutdown()


@pytest.fixture
def captured():
    with capture() as captured:
        yield captured
