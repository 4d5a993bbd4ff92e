"""Any order, repetition and batching of the same events gives the same views, merged or not."""

from collections import Counter
from typing import get_args

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from runmeter_schemas.codec import encode
from runmeter_schemas.events import Event, Level, Message, RunHeader
from tests.pipeline.reference import COLUMNS, expected_views, grouped
from tests.support.store import empty, put, rows

MONTH_END = 1_798_761_600 * 10**6  # midnight, 1 January 2027
RUNS = "abcdef"
TEXTS = [None, "", "a", "b", "é", 'it\'s "so"\n\\', "😀"]
BANDS = [None, '{"low":[0,30],"mid":[31,60],"high":[61,100]}', '{"few":[0,5],"many":[5,null]}']


def generate(chance):
    """Few values to choose from, so that ties, revisions, clocks that step back and rings are common."""
    pick = chance.choice
    for run_id in RUNS:
        lineage = pick(
            [{}, {"parent_id": pick(RUNS + "z")}, {"parent_alias": pick(["run ", "step "]) + pick(RUNS)}]
        )
        for emitter in chance.sample([0, 1, 2, 2**63 - 1], chance.randint(1, 2)):
            headers = [
                RunHeader(run_id, job=pick(TEXTS), alias=f"run {run_id}", **lineage),
                RunHeader(run_id, host=pick(TEXTS)),
            ]
            count = pick([1, 3, 12, 60])
            for seq in range(count):
                event = generate_event(chance, run_id, seq)
                event.sent = pick([count, count, None]) if seq == count - 1 else None
                yield pick(headers), emitter, event


def generate_event(chance, run_id, seq):
    pick = chance.choice
    ending = {
        "status": pick(["success", "failure", "stopped"]),
        "duration_us": pick([None, 0, 1499, 7_000_000]),
        "message": pick(TEXTS),
    }
    step = {"step": pick(["x", "x/y"]), "part": chance.randrange(3), "alias": pick([None, f"step {run_id}"])}
    meter = {
        "step": pick(["", "x"]),
        "label": pick(["read", "valid"]),
        "part": chance.randrange(2),
        "count": pick([0, 3, 61, 200, 2**40]),
        "reference": pick([None, None, "read"]),
        "reference_count": pick([None] * 12 + [0, 200]),
        "bands": pick(BANDS),
    }
    log = {
        "step": pick(["", "x"]),
        "level": pick(get_args(Level)),
        "message": pick(TEXTS[1:]),
        "code": pick([None, 42]),
    }
    kind, fields = pick(
        [
            ("run_start", {}),
            ("run_end", ending),
            ("heartbeat", {}),
            ("summary", {"label": "invoices", "data": pick(['{"id":1}', '{"id":2.50}'])}),
            *[("step_start", step), ("step_end", step | ending), ("meter", meter), ("log", log)] * 2,
        ]
    )
    return Event(
        seq, MONTH_END + chance.randint(-3, 3) * 700_001, kind, order=pick([None, None, 5]), **fields
    )


def deliveries(chance, facts):
    stream = facts + chance.choices(facts, k=chance.randrange(len(facts)))
    chance.shuffle(stream)
    cuts = sorted(chance.choices(range(len(stream)), k=chance.randint(0, 3)))
    for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True):
        together = grouped(
            stream[start:end], lambda header, emitter, _: (header, emitter, chance.randrange(3))
        )
        yield [
            encode(Message(header, [event for _, _, event in own], emitter), chance.choice(["json", "avro"]))
            for (header, emitter, _), own in together.items()
        ]


@settings(max_examples=20, phases=[Phase.generate])
@given(chance=st.randoms(use_true_random=True))
def test_every_view_equals_the_reference(warehouse, chance):
    facts = list(generate(chance))
    tables = ("events", "run_folds", "step_folds", "meter_folds")
    empty(warehouse)
    with warehouse.client() as client:
        for table in tables:
            client.command(f"SYSTEM STOP MERGES {table}")
        try:
            for batch in deliveries(chance, facts):
                assert put(warehouse, *batch) == []
            unmerged = read_views(warehouse)
        finally:
            for table in tables:
                client.command(f"SYSTEM START MERGES {table}")
        for table in tables:
            client.command(f"OPTIMIZE TABLE {table} FINAL")
    merged = read_views(warehouse)

    expected = expected_views(facts)
    for view in COLUMNS:
        assert unmerged[view] == Counter(expected[view]), view
        assert merged[view] == unmerged[view], view


def test_a_filter_or_a_lone_column_sees_the_merged_run(warehouse):
    revisions = [("success", 9_000, None), ("failure", 1_000, "late")]
    with warehouse.client() as client:
        client.command("SYSTEM STOP MERGES run_folds")
        try:
            for seq, (status, duration, host) in enumerate(revisions):
                end = Event(seq, MONTH_END, "run_end", status=status, duration_us=duration)
                put(warehouse, Message(RunHeader("a", host=host), [end], 1))
            assert rows(warehouse, "SELECT duration_ms FROM runs") == [(1,)]
            assert rows(warehouse, "SELECT run_id FROM runs WHERE host IS NULL OR status = 'success'") == []
            assert rows(warehouse, "SELECT count(), count(host) FROM runs") == [(1, 1)]
        finally:
            client.command("SYSTEM START MERGES run_folds")


def read_views(warehouse):
    return {
        view: Counter(rows(warehouse, f"SELECT {columns} FROM {view}")) for view, columns in COLUMNS.items()
    }
