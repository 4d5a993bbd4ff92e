"""A meter's parts add up to the true total, or the run says why they may not."""

import pytest

from runmeter_schemas.events import Event, Message, RunHeader
from tests.support.samples import NOW
from tests.support.store import put, rows

MOST = 2**63 - 1


def counted(emitter, part, count, source=None, **fields):
    event = Event(part, NOW, "meter", "load", part=part, label="valid", count=count, **fields)
    return Message(RunHeader("a", source=source), [event], emitter)


@pytest.mark.parametrize(("source", "share"), [("python", (500, 0.5, "bad")), ("talend", (100, 2.5, "ok"))])
def test_each_pass_has_a_reference_of_its_own_which_its_workers_share(warehouse, source, share):
    facts = {"reference_count": 100, "bands": '{"bad":[0,90],"ok":[90,null]}'}
    put(warehouse, *(counted(worker, part, 25, source, **facts) for worker in (1, 2) for part in range(5)))
    assert rows(warehouse, "SELECT count, reference, ratio, band FROM meters") == [(250, *share)]


def test_a_total_too_large_to_show_is_capped_with_a_warning(warehouse):
    for _ in range(2):
        put(warehouse, counted(1, 0, MOST), counted(1, 1, MOST, sent=2))
    assert rows(warehouse, "SELECT count FROM meters") == [(MOST,)]
    assert rows(warehouse, "SELECT warnings, events_expected - events_received FROM runs") == [(2, 0)]
    [(step, message)] = rows(warehouse, "SELECT DISTINCT step, message FROM logs")
    assert (step, message.startswith(f"meter 'valid' has a count of {MOST}.")) == ("load", True)
