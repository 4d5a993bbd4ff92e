import msgspec
import pytest

from runmeter_schemas.arrival import Arrival
from runmeter_schemas.flat import read_flat


def identity(fields, request, occurrence=0):
    raw = {name: msgspec.Raw(msgspec.json.encode(value)) for name, value in fields.items()}
    [event] = read_flat(raw, Arrival("test", request, 10**15, occurrence=occurrence)).events
    return event.seq


@pytest.mark.parametrize(("kind", "is_a_repeat"), [("summary", True), ("log", False)])
def test_with_no_time_only_a_summary_is_known_by_its_content(kind, is_a_repeat):
    event = {"run_id": "a", "kind": kind, "label": "invoices", "data": {"id": 1}}
    assert (identity(event, "first") == identity(event, "second")) == is_a_repeat
    assert identity(event, "first") != identity(event | {"data": {"id": 2}}, "second")
    assert identity(event, "first") != identity(event, "first, later in the body", occurrence=1)
