"""ClickHouse's HTTP interface in front of the embedded engine, so that several processes can share a store.

Given `users`, it checks their passwords and notes each one's statements in `<user>.sql`.
Given a `grant`, the engine holds every statement to it, whoever sends it.
`POST /fault?refuse=REGEX&error=NAME&delay=SECONDS` makes matching statements fail, or all slow.
"""

import base64
import json
import re
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import nullcontext
from pathlib import Path
from urllib.parse import urlencode

from runmeter_cli.local_kafka import free_port
from tests.support.server import SERVER_PYTHON, eventually

NOT_SETTINGS = {
    "query", "query_id", "database", "session_id", "wait_end_of_query", "client_protocol_version",
    "send_progress_in_http_headers", "http_headers_progress_interval_ms", "enable_http_compression",
}  # fmt: skip
GRANTS = """<clickhouse><users_config>{path}</users_config><profiles><default/></profiles>
<users><default><password/><grants><query>{grant}</query></grants></default></users></clickhouse>"""


class ClickHouseFront:
    def __init__(self, folder, certificate=None, users=None, grant=None):
        """`certificate` is a PEM file that also holds its key."""
        self.options = {"certificate": certificate and str(certificate), "users": users, "grant": grant}
        self.trust = ssl.create_default_context(cafile=certificate) if certificate else None
        self.folder = Path(folder)
        self.port = free_port()
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"

    def start(self):
        command = [SERVER_PYTHON, "-m", __name__, str(self.folder), str(self.port), json.dumps(self.options)]
        self.process = subprocess.Popen(command, cwd=Path(__file__).parents[2])
        eventually(self._answers)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def fault(self, refuse="", delay=0, error="TABLE_IS_READ_ONLY"):
        faults = urlencode({"refuse": refuse, "delay": delay, "error": error})
        urllib.request.urlopen(f"{self.url}/fault?{faults}", b"", context=self.trust).close()

    def _answers(self):
        try:
            self.fault()
        except OSError:
            return False
        return True


def serve(folder, port, certificate, users, grant):
    import chdb
    import uvicorn
    from compression import zstd
    from starlette.applications import Starlette
    from starlette.concurrency import run_in_threadpool
    from starlette.responses import Response
    from starlette.routing import Route

    from runmeter_warehouse.write_guard import WriteGuard

    faults = {"refuse": "", "delay": 0}
    config = Path(folder, "grants.xml")
    config.write_text(GRANTS.format(path=config, grant=grant))
    engine = chdb.connect(f"{folder}?config-file={config}" if grant else folder)
    # A server reports a write that failed. The engine needs the guard for that.
    guard = None if grant else WriteGuard(lambda sql: str(engine.query(sql, "TabSeparated")).splitlines())

    def execute(given, body):
        query, data = (given["query"], body) if "query" in given else (None, b"")
        if query is None:
            query, _, data = body.partition(b"\n") if body.startswith(b"INSERT") else (body, b"", b"")
            query = query.decode()
        time.sleep(float(faults["delay"]))
        if faults["refuse"] and re.search(faults["refuse"], query):
            raise RuntimeError(f"Code: 242. DB::Exception: refused on purpose. ({faults['error']})")
        parameters = {name[6:]: value for name, value in given.items() if name.startswith("param_")}
        settings = {
            name: value for name, value in given.items() if name not in NOT_SETTINGS and name[:6] != "param_"
        }
        connection = chdb.connect(f"{folder}?{urlencode(settings)}" if settings else folder)
        try:
            if "database" in given:
                connection.query(f"USE `{given['database']}`")
            named = re.search(r"\sFORMAT (\w+)\s*$", query)
            writes = guard and query.lstrip().startswith(("INSERT", "ALTER"))
            with (
                guard.writing() if writes else nullcontext(),
                tempfile.NamedTemporaryFile(dir=folder) as file,
            ):
                if data:
                    file.write(data)
                    file.flush()
                    query = f"{query[: named.start()]} FROM INFILE '{file.name}' FORMAT {named[1]}"
                return connection.query(
                    query, named[1] if named and not data else "TabSeparated", params=parameters
                ).bytes()
        finally:
            connection.close()

    async def statement(request):
        given, body = dict(request.query_params), await request.body()
        if request.headers.get("content-type", "").startswith("multipart/form-data"):  # large parameters
            given, body = given | dict(await request.form()), b""
        if request.headers.get("content-encoding") == "zstd":
            body = zstd.decompress(body)
        if users:
            login = base64.b64decode(request.headers.get("authorization", "").removeprefix("Basic ")).decode()
            user, _, password = login.partition(":")
            if users.get(user) != password:
                refusal = f"Code: 516. DB::Exception: {user}: Authentication failed. (AUTHENTICATION_FAILED)"
                return Response(refusal, 403, {"X-ClickHouse-Exception-Code": "516"})
            with Path(folder, f"{user}.sql").open("ab") as statements:
                statements.write(given.get("query", "").encode() or body[:2000] + b"\n")
        try:
            return Response(await run_in_threadpool(execute, given, body))
        except Exception as error:
            code = re.search(r"Code: (\d+)", str(error))
            return Response(str(error), 500, {"X-ClickHouse-Exception-Code": code[1] if code else "0"})

    async def fault(request):
        faults.update(request.query_params)
        return Response()

    routes = [Route("/", statement, methods=["GET", "POST"]), Route("/fault", fault, methods=["POST"])]
    uvicorn.run(Starlette(routes=routes), port=port, log_level="warning", ssl_certfile=certificate)
    engine.close()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    serve(sys.argv[1], int(sys.argv[2]), **json.loads(sys.argv[3]))
