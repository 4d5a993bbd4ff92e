"""The work of a worker as a stream library's user would write it: a loop over dicts, then Arrow inserts."""

import io
import json
import time
from pathlib import Path

import fastavro
import pyarrow as pa

AVRO = json.loads((Path(__file__).parents[2] / "schemas/runmeter_schemas/message.avsc").read_text())
PARSED_AVRO = fastavro.parse_schema(AVRO)
HEADER_FIELDS = [field["name"] for field in AVRO["fields"][0]["type"]["fields"][1:]]
TIME = pa.timestamp("us", "UTC")
NO_END = (-(2**63), 0, "", -1, "")
NO_ERROR = (2**63 - 1, 0, "")


def _struct(**fields):
    return pa.struct(list(fields.items()))


def _schema(**fields):
    return pa.schema(list(fields.items()))


LONG, TEXT, IDS = pa.int64(), pa.string(), pa.list_(pa.uint64())
ENDING = _struct(order=LONG, ts=LONG, status=TEXT, duration_us=LONG, message=TEXT)
LATEST = _struct(order=LONG, ts=LONG, count=LONG)
SENDER = {"run_id": TEXT, "emitter": LONG}
SCHEMAS = {
    "events": _schema(
        **SENDER, received_at=TIME, seq=LONG, ts=TIME, kind=TEXT, step=TEXT, level=TEXT, message=TEXT,
        part=LONG, status=TEXT, duration_us=LONG, label=TEXT, count=LONG, reference=TEXT,
        reference_count=LONG, bands=TEXT, code=LONG, data=TEXT, alias=TEXT, order=LONG, sent=LONG,
        dropped=LONG,
    ),
    "step_folds": _schema(**SENDER, step=TEXT, part=LONG, started_at=TIME, ending=ENDING),
    "meter_folds": _schema(**SENDER, step=TEXT, label=TEXT, part=LONG, latest=LATEST),
    "run_folds": _schema(
        **SENDER, **{name: LONG if name in ("pid", "heartbeat_s") else TEXT for name in HEADER_FIELDS},
        started_at=TIME, ending=ENDING, first_error=_struct(ts=LONG, order=LONG, message=TEXT),
        first_seen_at=TIME, last_seen_at=TIME, first_received_at=TIME, last_received_at=TIME,
        event_ids=IDS, error_ids=IDS, warning_ids=IDS, sent=LONG, dropped=LONG,
    ),
    "refusals": _schema(id=LONG, reason=TEXT, payload=pa.binary(), received_at=TIME),
}  # fmt: skip


def read_avro(payload):
    return fastavro.schemaless_reader(io.BytesIO(payload[10:]), PARSED_AVRO)


def store(client, messages):
    """`messages` are dicts, or the bytes of those that could not be decoded."""
    now = time.time_ns() // 1000
    events, runs, steps, meters, refusals = [], {}, {}, {}, {}
    for message in messages:
        if type(message) is bytes:
            refusals[message] = {
                "id": hash(message),
                "reason": "malformed",
                "payload": message,
                "received_at": now,
            }
            continue
        header, emitter = message["run"], message["emitter"]
        run_id = header["id"]
        run = runs.get((run_id, emitter)) or runs.setdefault(
            (run_id, emitter), _new_run(header, emitter, now)
        )
        for event in message["events"]:
            event["run_id"], event["emitter"], event["received_at"] = run_id, emitter, now
            events.append(event)
            _fold(event, run, steps, meters)
    tables = {
        "refusals": refusals.values(),
        "events": events,
        "step_folds": steps.values(),
        "meter_folds": meters.values(),
        "run_folds": runs.values(),
    }
    for table, rows in tables.items():
        if rows:
            client.insert_arrow(
                table, pa.Table.from_struct_array(pa.array(list(rows), pa.struct(SCHEMAS[table])))
            )


def _new_run(header, emitter, now):
    return header | {
        "run_id": header["id"], "emitter": emitter, "base": emitter * 0x9E3779B97F4A7C15 % 2**64,
        "ending": NO_END, "first_error": NO_ERROR, "sent": 0, "dropped": 0,
        "first_seen_at": 2**62, "last_seen_at": 0, "first_received_at": now, "last_received_at": now,
        "event_ids": [], "error_ids": [], "warning_ids": [],
    }  # fmt: skip


def _fold(event, run, steps, meters):
    kind, seq, ts = event["kind"], event["seq"], event["ts"]
    identity = run["base"] + seq
    run["event_ids"].append(identity)
    if ts < run["first_seen_at"]:
        run["first_seen_at"] = ts
    if ts > run["last_seen_at"]:
        run["last_seen_at"] = ts
    if kind == "log":
        if event["level"] == "warning":
            run["warning_ids"].append(identity)
        elif event["level"] in ("error", "critical"):
            run["error_ids"].append(identity)
            run["first_error"] = min(run["first_error"], (ts, seq, event["message"]))
    elif kind == "meter":
        key = event["run_id"], event["emitter"], event["step"], event["label"], event.get("part", 0)
        if key not in meters or seq > meters[key]["seq"]:
            event["latest"] = seq, ts, event["count"]
            meters[key] = event
    elif kind.startswith("step"):
        key = event["run_id"], event["emitter"], event["step"], event["part"]
        step = steps.get(key) or steps.setdefault(key, {**event, "ending": NO_END})
        if kind == "step_start":
            step["started_at"] = ts
        else:
            step["ending"] = max(step["ending"], _ending(event))
    elif kind == "run_start":
        run["started_at"] = ts
    elif kind == "run_end":
        run["ending"], run["sent"] = max(run["ending"], _ending(event)), event["sent"]


def _ending(event):
    duration = event.get("duration_us")
    return (
        event["seq"],
        event["ts"],
        event["status"],
        -1 if duration is None else duration,
        event.get("message") or "",
    )
