"""Any order, repetition and batching of the same events gives the same views, merged or not."""

import os
from collections import Counter

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from runmeter_schemas.events import Event, Message, RunHeader
from runmeter_warehouse import records
from tests.streams.generated import MONTH_END, SECOND, deliveries, generate
from tests.streams.reference import COLUMNS, expected_views, moment
from tests.support.store import empty, put, rows

UNSEEDED_CASES = int(os.environ.get("CASES", 0))  # from `make soak`


@pytest.mark.slow
@settings(max_examples=UNSEEDED_CASES or 20, derandomize=not UNSEEDED_CASES, phases=[Phase.generate])
@given(chance=st.randoms(use_true_random=True))
def test_every_view_equals_the_reference(warehouse, chance):
    facts = list(generate(chance))
    watermark = MONTH_END + chance.choice([0, 60, 60, 90, 24 * 3600]) * SECOND
    tables = ("events", "run_folds", "step_folds", "meter_folds")
    empty(warehouse)
    records.write(warehouse, "progress", [{"through": moment(watermark)}])
    with warehouse.client() as client:
        for table in tables:
            client.command(f"SYSTEM STOP MERGES {table}")
        try:
            for batch in deliveries(chance, facts):
                assert put(warehouse, *(payload for payload, _ in batch), at=[at for _, at in batch]) == []
            unmerged = read_views(warehouse)
        finally:
            for table in tables:
                client.command(f"SYSTEM START MERGES {table}")
        for table in tables:
            client.command(f"OPTIMIZE TABLE {table} FINAL")
    merged = read_views(warehouse)

    expected = expected_views(facts, watermark)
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
