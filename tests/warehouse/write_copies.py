"""Keep a store and a spool in which release 0.1.0 has copied a generated record everywhere that it does.

Run it with that release's Python, in a checkout of it: `PYTHONPATH=. python PATH/write_copies.py FOLDER`.
"""

import csv
import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

from runmeter._delivery import segments
from runmeter_cli.local_kafka import free_port
from runmeter_schemas.codec import encode
from runmeter_schemas.events import Event, Message, RunHeader
from tests.support.server import Server, eventually

# Each is found with `--record id=p-17`. The other patient's changes must stay.
ERASED = {"id": "p-17", "name": "Zoë Quillfeather"}
KEPT = {"id": "p-170", "name": "Ann Other"}
JOB = f"""
import os, runmeter
erased, kept = {ERASED}, {KEPT}
with runmeter.run("admit") as run:
    with run.step("load") as step:
        step.meter("read").add(2)
        step.success({{"patients": [erased, kept]}})
    run.success({{"patients": [erased, kept]}})

@runmeter.task
def check():
    return 1

with runmeter.run("discharge") as run:
    check()
    run.failure({{"patients": [erased]}})
with runmeter.run("clipped") as run:
    run.failure({{"patients": [kept, {{"id": "p-17", "notes": "n" * 900, "name": erased["name"]}}]}})
with runmeter.run("forked") as run:
    if not os.fork():
        run.failure({{"patients": [erased]}})
        runmeter.flush(0.1)
        os._exit(0)
    os.wait()
    run.failure()
with runmeter.run("other") as run:
    run.success({{"patients": [kept]}})
"""


def redcap_log():
    table = json.dumps({"patients": [ERASED, KEPT]})
    large = json.dumps({"patients": [ERASED, *({"id": n, "notes": "n" * 5000} for n in range(30))]})
    rows = [
        ("sync", table, "1.5", "SUCCESS"),
        ("large", large, "1.5", "SUCCESS"),
        ("broken", json.dumps({"error_message": [table], "stack_trace": []}), "1.5", "ERROR"),
        ("refused", table, "soon", "SUCCESS"),
    ]
    writer = csv.writer(text := io.StringIO())
    writer.writerow(
        ["script_name", "job_summary_data", "job_duration", "level", "log_date", "script_run_time"]
    )
    writer.writerows([*row, "2027-01-04 02:00:05", "2027-01-04 02:00:00"] for row in rows)
    return text.getvalue()


def refused_payloads():
    record = json.dumps(ERASED)
    no_time = Message(RunHeader("no-time"), [Event(0, 0, "summary", label="patients", data=record)])
    flat = {"run_id": "flat", "kind": "summary", "label": "patients", "data": ERASED, "ts": "bad"}
    cut = Message(RunHeader("cut"), [Event(0, 10**15, "summary", label="patients", data=record)])
    return [encode(no_time), json.dumps(flat).encode(), encode(cut, "avro")[:-2]]


def write(folder, home):
    nowhere = f"127.0.0.1:{free_port()}"  # so that alerts and notices stay in the outbox
    (home / "runmeter.toml").write_text(
        f'[notify.team]\nurl = "json://{nowhere}"\n'
        f'[subscriptions.all]\nwebhook = "http://{nowhere}"\nsteps = true\n'
    )
    server = Server(home)
    server.python(JOB, EXIT_WAIT=0.1)
    shutil.make_archive(
        folder / "spool", "xztar", segments.folder_for(server.settings), owner="root", group="root"
    )
    server.start().wait_until_ready()
    try:
        server.cli("flush")
        (home / "rcc_job_log.csv").write_text(redcap_log())
        server.cli("import", "rcc_job_log.csv", "--timezone", "UTC", check=False)
        for payload in refused_payloads():
            server.request("/api/v1/events", payload)
        eventually(
            lambda: server.rows(
                "SELECT 1 FROM outbox WHERE destination = 'notify.team' AND body LIKE '%p-17%'"
            )
        )
    finally:
        server.stop()
    shutil.make_archive(folder / "store", "xztar", home, "clickhouse", owner="root", group="root")


if __name__ == "__main__":
    (target := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        write(target, Path(scratch))
