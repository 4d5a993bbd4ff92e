import msgspec
import pytest

from runmeter_schemas.arrival import Arrival
from runmeter_schemas.flat import read_flat
from runmeter_schemas.limits import MAX_TS, MIN_TS


def read(fields, request="first", occurrence=0):
    raw = {name: msgspec.Raw(msgspec.json.encode(value)) for name, value in fields.items()}
    [event] = read_flat(raw, Arrival("test", request, 10**15, occurrence=occurrence)).events
    return event


def identity(*arguments, **options):
    return read(*arguments, **options).seq


@pytest.mark.parametrize(("kind", "is_a_repeat"), [("summary", True), ("log", False)])
def test_with_no_time_only_a_summary_is_known_by_its_content(kind, is_a_repeat):
    event = {"run_id": "a", "kind": kind, "label": "invoices", "data": {"id": 1}}
    assert (identity(event, "first") == identity(event, "second")) == is_a_repeat
    assert identity(event, "first") != identity(event | {"data": {"id": 2}}, "second")
    assert identity(event, "first") != identity(event, "first, later in the body", occurrence=1)


@pytest.mark.parametrize("year", ["0001", "9999"])
def test_a_time_out_of_range_is_left_for_the_rule_on_times(year):
    assert not MIN_TS <= read({"run_id": "a", "kind": "log", "ts": f"{year}-01-01T00:00:00Z"}).ts <= MAX_TS
