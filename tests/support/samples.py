"""Generated runs, and the whole of what the views show."""

import json
import time

from runmeter_schemas.events import Event, Message, RunHeader

NOW = time.time_ns() // 1000
DAY = 86_400 * 10**6
SHAPE = "SELECT table, name, type, default_expression FROM system.columns WHERE database = currentDatabase()"
VIEWS = ("runs", "steps", "meters", "logs", "changes", "dead_letters")


def a_run(run_id, job="invoices", note="line", at=NOW):
    """Nine events, one of nearly each kind, and the changes of invoices 123 and 1234."""
    events = [
        Event(0, at, "run_start", data='{"day":"monday"}'),
        Event(1, at + 1, "step_start", "load"),
        Event(2, at + 2, "log", "load", "error", note),
        Event(3, at + 3, "meter", "load", label="read", count=40),
        Event(4, at + 4, "summary", label="invoices", data=json.dumps({"id": 123, "name": "Zoë"})),
        Event(5, at + 5, "summary", label="invoices", data=json.dumps({"id": 1234})),
        Event(6, at + 6, "journal", label="result", part=1),
        Event(7, at + 7000, "step_end", "load", status="success"),
        Event(8, at + 8000, "run_end", status="failure", code=3, sent=9),
    ]
    return Message(RunHeader(run_id, job, "billing", host="etl-1"), events, 7)


def everything(rows, views=VIEWS):
    """`rows` runs a query."""
    return {view: sorted(rows(f"SELECT * FROM {view}"), key=repr) for view in views}
