"""runmeter's processes, driven as a user drives them."""

import http.client
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

from runmeter_cli.local_kafka import free_port
from runmeter_common import http_client, senders
from runmeter_common.settings import Settings
from runmeter_schemas.codec import encode_within_limit

RUNMETER = [sys.executable, "-m", "runmeter_cli"]
# The client's tests also run on a Python that is too old for the server.
SERVER_PYTHON = str(Path(os.environ.get("RUNMETER_TEST_SERVER_PYTHON", sys.executable)).absolute())


def eventually(observe, expected=..., timeout=90):
    """Wait until `observe()` equals `expected`, or is truthy if nothing is expected, and return it."""
    deadline = time.monotonic() + timeout
    while True:
        seen = observe()
        if seen if expected is ... else seen == expected:
            return seen
        if time.monotonic() > deadline:
            assert seen if expected is ... else seen == expected
        time.sleep(0.1)


def environment(**settings):
    """This process's environment, with these RUNMETER_* settings and no others."""
    others = {name: value for name, value in os.environ.items() if not name.startswith("RUNMETER_")}
    return others | {f"RUNMETER_{name}": str(value) for name, value in settings.items()}


class Process:
    """A long-running runmeter command. Keyword arguments are settings, such as KAFKA=address."""

    ready_text = "Consuming from"

    def __init__(self, home, *arguments, **settings):
        self.home = Path(home)
        self.home.mkdir(parents=True, exist_ok=True)
        self.arguments = list(arguments)
        self.own_settings = settings
        self.program = [SERVER_PYTHON, "-m", "runmeter_cli"]
        self.process = None

    def start(self):
        self.log = self.home / f"output-{time.time_ns()}.log"
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [*self.program, *self.arguments],
                env=environment(HOME=self.home, **self.own_settings),
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self

    def wait_for_output(self, text):
        eventually(lambda: text in self.output or self.process.poll() is not None, timeout=240)
        assert text in self.output, self.output
        return self

    def wait_until_ready(self):
        return self.wait_for_output(self.ready_text)

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def stop(self, number=signal.SIGINT):
        """Signal the process group, as Ctrl-C does, and return the exit code."""
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def kill(self):
        self.stop(signal.SIGKILL)


class Server(Process):
    """`runmeter up` or `serve` on a port of its own."""

    ready_text = " at http://"

    def __init__(self, home, *arguments, **settings):
        port = free_port()
        super().__init__(home, *(arguments or ["up"]), "--port", str(port), **settings)
        self.url = f"http://127.0.0.1:{port}"
        self.settings = Settings({"HOME": str(home), "URL": self.url})

    def env(self, **settings):
        """The environment of a job or command on the server's account."""
        return environment(**{"HOME": self.home, "URL": self.url, **settings})

    def token(self, scope):
        return self.settings.token_file(scope).read_text().split()[0]

    def cli(self, *arguments, check=True, input=None, **settings):
        return self._run([SERVER_PYTHON, "-m", "runmeter_cli", *map(str, arguments)], check, input, settings)

    def python(self, code, check=True, **settings):
        return self._run([sys.executable, "-c", textwrap.dedent(code)], check, None, settings)

    def sql(self, query):
        return http_client.request(self.settings, "read", "/api/v1/sql", body=query.encode())

    def rows(self, query):
        return [tuple(row.values()) for row in self.sql(query)]

    def expect(self, query, rows, timeout=90):
        """Wait until the query gives these tuples."""
        eventually(lambda: self.rows(query), rows, timeout)

    def send(self, *messages, format="json", **settings):
        """Over HTTP, or with KAFKA=address straight to Kafka. Returns the reasons for refusals."""
        sender = senders.connect(self.settings.override(**settings), timeout=90)
        return sender.send(
            [
                senders.KeyedMessage(message.run.id, payload)
                for message in messages
                for payload in encode_within_limit(message, format)
            ]
        )

    def request(self, path, body=None, scope="send", headers=None):
        """GET, or POST a body given as bytes or as a JSON value. Returns the status and the answer."""
        sent = {"Authorization": f"Bearer {self.token(scope)}"} if scope else {}
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        with closing(http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=90)) as connection:
            connection.request("GET" if body is None else "POST", path, body, sent | (headers or {}))
            response = connection.getresponse()
            text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.getheader("content-type", "") else text

    def _run(self, command, check, input, settings):
        """A busy machine may need longer than a job would wait. EXIT_WAIT="" gives the usual wait."""
        done = subprocess.run(
            command,
            env=self.env(**{"EXIT_WAIT": 60} | settings),
            cwd=self.home,
            input=input,
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done
