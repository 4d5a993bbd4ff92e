"""What a byte of each tool's own format costs, beside runmeter's own JSON. All rows are generated.

Translation is CPU time in this process. Each route is timed from the first byte sent until all is stored:
over HTTP in bodies of about 1 MB, and through a real Kafka with one row a message.
"""

import json
import statistics
import tempfile
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import click

from runmeter_cli.local_kafka import local_kafka
from runmeter_common.senders import KafkaSender
from runmeter_schemas import topics
from runmeter_schemas.arrival import Arrival
from runmeter_schemas.codec import encode
from runmeter_schemas.events import Event, Message, RunHeader
from runmeter_sources.raw import translate
from runmeter_sources.talend.rows import STATS
from tests.sources import support
from tests.support.server import Server

NATIVE = "runmeter"
BODY_BYTES = 2**20


def native_run(name):
    header = RunHeader(name, "load_orders", "SALES", "Prod", host="etl1", user="etl")
    for seq in range(20):
        kind, status = ("step_end", "success") if seq % 2 else ("step_start", None)
        event = Event(
            seq, 1_773_453_600_000_000 + seq, kind, f"step_{seq // 2}", part=seq // 2, status=status
        )
        yield encode(Message(header, [event], 7)).decode()


def talend_run(name):
    for number in range(10):
        run = {"origin": f"tMap_{number}", "pid": name, "moment": f"2026-03-14 02:00:{number:02}"}
        for row in support.stat("begin", **run), support.stat("end", "success", 1200 + number, **run):
            yield json.dumps(dict(zip(STATS, row, strict=True)))


def hop_run(name):
    """The last snapshot of a pipeline, as one block: each transform's row repeats the log text."""
    totals = "Finished processing (I=0, O=0, R=120, W=118, U=0, E=0)"
    text = support.hop_text(*((number, f"step {number}.0 - {totals}") for number in range(8)))
    run = {"pipelineLogChannelId": name, "pipelineLogging": text}
    rows = [support.pipeline_row(**run, **support.transform(f"step {n}", written=118)) for n in range(8)]
    yield json.dumps({"data": rows})


def redcap_run(name):
    records = [
        {"id": n, "status": "paid", "amount": 130.5, "updated": "2026-03-14 02:00:01"} for n in range(20)
    ]
    yield json.dumps(support.job_log({"invoice_updates": records}, script_name=name))


def openlineage_run(name):
    def facet(**fields):
        schema = "https://openlineage.io/spec/facets/1-0-0/SomeFacet.json#/$defs/SomeFacet"
        return {
            "_producer": "https://example.com/producers/openlineage/1.0.0",
            "_schemaURL": schema,
            **fields,
        }

    columns = [{"name": f"column_{number}", "type": "string"} for number in range(10)]
    table = {"namespace": "db", "name": "orders", "facets": {"schema": facet(fields=columns)}}
    table["outputFacets"] = {"outputStatistics": facet(rowCount=118)}
    facets = {"parent": facet(run={"runId": "top"}), "processing_engine": facet(name="spark", version="3.5")}
    for second, kind in enumerate(("START", "RUNNING", "COMPLETE")):
        yield json.dumps(support.lineage(kind, second, name, facets=facets, outputs=[table]))


def openwferu_run(name):
    """A whole journal, since an entry's identity is its position in it."""
    kinds = ("apply", "update", "reply", "reply_to_parent")
    steps = ((kind, n, "participant", f"0.0.{n}", support.WORKITEM) for n in range(10) for kind in kinds)
    yield "".join(support.journal_entry(*step, wfid=name, ref="clerk") for step in steps)


RUNS = {
    NATIVE: native_run,
    "talend": talend_run,
    "hop": hop_run,
    "redcap": redcap_run,
    "openlineage": openlineage_run,
    "openwferu": openwferu_run,
}
_numbers = count()


def generate(source, size):
    payloads = []
    while size > 0:
        run = [text.encode() for text in RUNS[source](f"r{next(_numbers)}")]
        payloads += run
        size -= sum(map(len, run))
    return payloads


def bodies(source, payloads):
    opening, comma, closing = (b"", b"", b"") if source == "openwferu" else (b"[", b",", b"]")
    each = max(1, BODY_BYTES // len(payloads[0]))
    return [
        opening + comma.join(payloads[start : start + each]) + closing
        for start in range(0, len(payloads), each)
    ]


def messages_of(source, payloads):
    for number, payload in enumerate(payloads if source != NATIVE else ()):
        yield from translate(source, payload, Arrival("benchmark", str(number), 0, "UTC"))


def time_translation(source, size):
    payloads = generate(source, size)
    began = time.process_time()
    for _ in messages_of(source, payloads):
        pass
    return (time.process_time() - began) * 1e9 / sum(map(len, payloads))


def over_http(server, source, payloads):
    path = "/api/v1/events" if source == NATIVE else f"/api/v1/raw/{source}"
    for body in bodies(source, payloads):
        assert server.request(path, body)[0] == 200


def through_kafka(server, source, payloads):
    topic = topics.EVENTS if source == NATIVE else topics.RAW_PREFIX + source
    sender = KafkaSender(server.settings.override(**server.own_settings), 60)
    sender.publish(topic, ({"value": payload} for payload in payloads))


def time_route(server, route, source, size):
    """Nanoseconds a byte, until every event that translation gives is stored."""
    payloads = generate(source, size)
    distinct = {(one.run.id, event.seq) for one in messages_of(source, payloads) for event in one.events}
    query = "SELECT count() FROM events FINAL"
    expected = server.rows(query)[0][0] + (len(distinct) or len(payloads))
    began = time.perf_counter()
    route(server, source, payloads)
    server.expect(query, [(expected,)])
    return (time.perf_counter() - began) * 1e9 / sum(map(len, payloads))


def cell(costs, native=None):
    median = statistics.median(costs)
    times = f", {median / statistics.median(native):.1f}x" if native else ""
    return f"{median:.0f} ({min(costs):.0f} to {max(costs):.0f}){times}"


@click.command(help=__doc__)
@click.option("--megabytes", default=15.0, show_default=True, help="Of each source, in each repeat.")
@click.option("--repeats", default=3, show_default=True)
def main(megabytes, repeats):
    size = int(megabytes * 1e6)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        kafka = stack.enter_context(local_kafka(Path(folder, "kafka")))
        routes = {}
        for route, settings in (over_http, {}), (through_kafka, {"KAFKA": kafka}):
            server = Server(Path(folder, route.__name__), **settings).start()
            stack.callback(server.kill)
            time_route(server.wait_until_ready(), route, NATIVE, 10_000)
            routes[route] = {
                source: [time_route(server, route, source, size) for _ in range(repeats)] for source in RUNS
            }
    print("Nanoseconds a byte: median (range), and as a multiple of runmeter's own JSON\n")
    print("| Source | Translation alone | HTTP | Kafka |\n|---|--:|--:|--:|")
    for source in RUNS:
        alone = [time_translation(source, size // 4) for _ in range(repeats)]
        by_route = (cell(costs[source], costs[NATIVE]) for costs in routes.values())
        print(f"| {source} | {'' if source == NATIVE else cell(alone)} | {' | '.join(by_route)} |")


if __name__ == "__main__":
    main()
