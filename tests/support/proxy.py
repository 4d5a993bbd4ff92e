"""A proxy in front of a server, which answers some requests itself."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    """`verdict(body)` is the status of an error page for a POST, 0 to hang up, or None to pass it on."""

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.behind = server
        self.verdict = lambda body: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def fail(self, *statuses):
        """Answer the next requests so, and pass on the rest."""
        remaining = iter(statuses)
        self.verdict = lambda body: next(remaining, None)

    def server_close(self):
        self.shutdown()
        super().server_close()

    def handle_error(self, *_):
        """Clients that gave up are expected."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, b"{}")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if (status := self.server.verdict(body)) is None:
            headers = {"Content-Type": self.headers["Content-Type"]}
            status, answer = self.server.behind.request(self.path, body, headers=headers)
            self.answer(status, json.dumps(answer).encode())
        elif status:
            self.answer(status, b"<html>An error page</html>")

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
