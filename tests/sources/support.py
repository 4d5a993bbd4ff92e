"""Generated rows in each tool's form, and the importer in this process."""

import itertools
import json
import os
import subprocess
from contextlib import suppress
from datetime import UTC, datetime

from click.testing import CliRunner

from runmeter_cli.main import main
from runmeter_common.settings import Settings
from runmeter_schemas.codec import encode_within_limit
from runmeter_sources.importing.inputs import read_all
from runmeter_sources.importing.session import Options, Session
from runmeter_sources.parsing.reader import Stage
from runmeter_sources.parsing.recognise import Recogniser, Unrecognised
from runmeter_sources.parsing.translation import Translation
from runmeter_sources.parsing.zones import Zone
from runmeter_sources.registry import catalog, redact
from tests.support.store import put, rows

MOMENT = "2026-03-14 02:00:00"


class Collected(Session):
    def __init__(self, *inputs, timezone="UTC", **options):
        super().__init__(Options(Settings({}), timezone, **options))
        self.messages, self.refusals = [], []
        read_all(self, list(map(str, inputs)))

    def deliver(self, messages, refusals, origin):
        self.messages += messages
        self.refusals += refusals


def run_import(server, *arguments, check=True, **settings):
    """As `server.cli("import", ...)`, but in this process, which is much quicker."""
    unset = dict.fromkeys(name for name in os.environ if name.startswith("RUNMETER_"))
    arguments = ["import", *map(str, arguments)]
    done = CliRunner().invoke(main, arguments, env=unset | server.env(**settings), catch_exceptions=False)
    assert not check or done.exit_code == 0, done.output
    return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)


class Store:
    def __init__(self, warehouse, folder):
        self.warehouse = warehouse
        self.folder = folder
        self.numbers = itertools.count(1)

    def file(self, content):
        path = self.folder / f"input{next(self.numbers)}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def load(self, *contents, refused=0, **options):
        """Import texts, bytes or paths. Returns each refusal's place and reason."""
        paths = (self.file(one) if isinstance(one, str | bytes) else one for one in contents)
        session = Collected(*paths, **options)
        refusals = [(one.origin.partition(", ")[2], one.reason) for one in session.refusals]
        assert (session.tally.failed, len(refusals)) == ([], refused), refusals
        payloads = [payload for message in session.messages for payload in encode_within_limit(message)]
        assert put(self.warehouse, *payloads) == []
        return refusals

    def rows(self, query):
        return rows(self.warehouse, query)


def facts(text, cuts=(), stage=Stage.MORE):
    """The events that stand after a text is fed in pieces, and the places of its refusals."""
    out = Translation("input", lambda _: Zone("UTC", "for the test"), redact)
    reader = Recogniser(out, catalog())
    for start, end in itertools.pairwise([0, *sorted(cuts), len(text)]):
        reader.feed(text[start:end], stage)
    reader.feed("", Stage.END)
    messages, refusals = out.take()
    latest = {(one.run, event.kind, event.seq): event for one in messages for event in one.events}
    return {(run, repr(event)) for (run, _, _), event in latest.items()}, [
        refusal.origin for refusal in refusals
    ]


def counted(text):
    """What the store would count: each event's identity, and the step or meter that it adds to."""
    out = Translation("input", lambda _: Zone("UTC", "for the test"), redact)
    with suppress(Unrecognised):
        Recogniser(out, catalog()).feed(text, Stage.END)
    return {
        (message.run.id, event.kind, event.seq, event.kind == "log" or (event.step, event.part, event.label))
        for message in out.take()[0]
        for event in message.events
    }


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def json_lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def lines(*table, separator=";"):
    return "".join(separator.join(map(str, row)) + "\n" for row in table)


def _talend_run(moment=MOMENT, pid="aB3xY9", father=None, root=None, job="load_orders"):
    return [moment, pid, father or pid, root or father or pid, 4242, "SALES", job, "_r3p0", "0.1", "Prod"]


def stat(phase, message="", duration="", origin="", **run):
    return [*_talend_run(**run), origin, phase, message, duration]


def meter(count, reference="", thresholds="", label="row1", origin="tFlowMeter_1", **run):
    return [*_talend_run(**run), origin, label, count, reference, thresholds]


def log(message, priority=4, type="tWarn", origin="tWarn_1", code=42, **run):
    moment, pid, father, root, _, project, job, _, _, context = _talend_run(**run)
    return [moment, pid, root, father, project, job, context, priority, type, origin, message, code]


def pipeline_row(phase="end", status="Finished", second=9, **fields):
    return {
        "loggingDate": f"2026/03/14 02:00:{second:02}.000",
        "loggingPhase": phase,
        "pipelineName": "orders",
        "pipelineFilename": "/etl/orders.hpl",
        "pipelineStart": "2026/03/14 02:00:00.250",
        "pipelineEnd": "2026/03/14 02:00:08.750" if phase == "end" else None,
        "pipelineLogChannelId": "pipeline-1",
        "parentLogChannelId": None,
        "pipelineLogging": "",
        "pipelineErrorCount": 0,
        "pipelineStatusDescription": status,
    } | fields


def transform(name="Insert / update", copy=0, written=0, status="Finished", errors=0, ended=True):
    counters = ("Read", "Written", "Input", "Output", "Updated", "Rejected")
    return {
        "transformName": name,
        "transformCopyNr": copy,
        "transformStatusDescription": status,
        "transformLogChannelId": f"{name}-{copy}",
        "transformLoggingText": "",
        **{f"transformLines{counter}": written if counter == "Written" else 0 for counter in counters},
        "transformErrors": errors,
        "transformStart": "2026/03/14 02:00:01.000",
        "transformEnd": "2026/03/14 02:00:04.000" if ended else None,
        "transformDuration": 3000 if ended else 1000,
    }


def hop_text(*entries):
    """Each entry is a second and the rest of a line."""
    return "".join(f"2026/03/14 02:00:{second:02} - {rest}\n" for second, rest in entries)


def job_log(summary="done", level="SUCCESS", duration=1.5, **fields):
    return {
        "log_date": "2026-03-14 02:00:02",
        "project": "billing",
        "instance": "prod",
        "script_name": "update_invoices",
        "script_run_time": MOMENT,
        "job_summary_data": summary
        if isinstance(summary, str)
        else json.dumps(summary, separators=(",", ":")),
        "job_duration": duration,
        "level": level,
    } | fields


def lineage(kind, second=0, run="run-1", job="daily", facets=None, **fields):
    return {
        "eventType": kind,
        "eventTime": f"2026-03-14T02:00:{second:02}Z",
        "run": {"runId": run, "facets": facets},
        "job": {"namespace": "warehouse", "name": job},
    } | fields


def journal_entry(kind, second, name, expression_id, *items, wfid="20260314-kibo", ref=None):
    """`items` are further members of the sequence, as YAML."""
    fei = f"(fei 0.9.18 engine field:__definition Approval 3 {wfid} {name} {expression_id})"
    subject = f"&id001 !ruby/OpenWFE::FlowExpressionId \n  s: {fei}"
    if ref:
        subject = (
            "!ruby/object:OpenWFE::ParticipantExpression \n"
            f"  attributes: \n    ref: {ref}\n  fei: &id001 !ruby/OpenWFE::FlowExpressionId \n    s: {fei}"
        )
    members = (f":{kind}", f"2026-03-14 11:00:{second:02}.500000 +09:00", subject, *items)
    return "--- \n" + "".join(f"- {member}\n" for member in members) + "\n"


WORKITEM = (
    "!ruby/object:OpenWFE::InFlowWorkItem \n  attributes: \n    amount: 12\n    note: |\n      first\n\n"
    "      second\n  flow_expression_id: *id001\n  last_modified: "
)
