"""Stored results and fingerprints."""

import dataclasses
import enum
import json
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import datetime, timedelta, timezone
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runmeter._journal.fingerprints import UNKNOWN, of_value
from runmeter._journal.results import Unstorable, decode, encode
from runmeter_common.clock import UTC

built = []


@dataclasses.dataclass
class Invoice:
    lines: object
    total: int = dataclasses.field(init=False)

    def __post_init__(self):
        built.append(self)
        self.total, self.note = 7, "not a field"


@dataclasses.dataclass(frozen=True, slots=True)
class Key:
    part: object


class Point(NamedTuple):
    x: object
    y: int = 0


class Colour(getattr(enum, "StrEnum", enum.Enum)):
    RED = "red"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Plain:
    def __init__(self, *_):
        built.append(self)


zones = st.sampled_from([None, UTC, timezone(timedelta(hours=-3), "BRT"), ZoneInfo("Europe/Paris")])
keys = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(st.characters()),
    st.binary(),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.uuids(),
    st.dates(),
    st.datetimes(timezones=zones),
    st.times(timezones=zones),
    st.timedeltas(),
    st.sampled_from(
        ["$", "+", "\ud800", Colour.RED, Access.READ | Access.WRITE, Path("a/b"), range(1, 9, 2), 1j]
    ),
)
values = st.recursive(
    keys | st.builds(Key, keys) | st.builds(bytearray, st.binary()),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=3).map(tuple),
        st.lists(inner, max_size=3).map(lambda items: deque(items, 5)),
        st.sets(keys, max_size=1),
        st.frozensets(keys, max_size=1),
        st.dictionaries(keys, inner, max_size=3),
        st.dictionaries(keys, inner, max_size=3).map(OrderedDict),
        st.dictionaries(keys, inner, max_size=3).map(lambda items: defaultdict(list, items)),
        st.lists(keys, max_size=3).map(Counter),
        st.builds(Invoice, inner),
        st.builds(Point, inner),
        st.builds(SimpleNamespace, rows=inner),
    ),
    max_leaves=8,
)


@given(values)
def test_a_result_comes_back_equal_with_its_types_and_its_fingerprint(value):
    restored = decode(encode(value))
    assert repr(restored) == repr(value)
    assert restored == value
    assert of_value(restored) == of_value(value) != UNKNOWN


@pytest.mark.parametrize("value", [float("nan"), -0.0, 2**64, -(2**63), 1e300, {"$": "set", "value": []}])
def test_awkward_values_come_back(value):
    assert repr(decode(encode(value))) == repr(value)


@given(st.sampled_from(["id", "$", 1]), keys | st.sampled_from([float("nan"), float("inf"), 2**70]))
def test_one_odd_cell_in_a_long_table_keeps_its_type(name, cell):
    for rows in ([1] * 30, [{"id": 1}] * 30):
        odd = [*rows, cell if rows[0] == 1 else {name: cell}]
        assert repr(decode(encode(odd))) == repr(odd)
        assert (of_value(odd) == of_value([*rows, rows[0]])) == (repr(odd[-1]) == repr(rows[0]))


def test_a_dataclass_is_restored_without_running_its_code():
    stored = encode(Invoice([1]))
    built.clear()
    assert vars(decode(stored)) == {"lines": [1], "total": 7, "note": "not a field"}
    assert built == []


def test_what_would_come_back_different_is_refused():
    @dataclasses.dataclass
    class Local:
        pass

    cycle = []
    cycle.append(cycle)
    for value in (Plain(), Local(), cycle, iter([]), type("Text", (str,), {})("a"), defaultdict(lambda: 1)):
        with pytest.raises(Unstorable):
            encode([value])


@pytest.mark.parametrize(
    "name",
    [f"{__name__}:Plain", f"{__name__}:built.append", "builtins:print", "this:s", "runmeter:LogHandler", ":"],
)
def test_reading_imports_and_calls_nothing_that_the_file_names(name):
    built.clear()
    modules = set(sys.modules)
    with pytest.raises(Unstorable, match="has not defined or imported"):
        decode(json.dumps({"$": name, "value": {}}).encode())
    assert (built, set(sys.modules)) == ([], modules)


def test_a_dataclass_whose_fields_have_changed_is_not_restored():
    with pytest.raises(Unstorable, match="fields of Key have changed"):
        decode(encode(Key(1)).replace(b'"part"', b'"piece"'))


def test_different_values_have_different_fingerprints():
    import polars
    import pyarrow

    def different():
        plain = Plain()
        plain.table = "a"
        scalars = [1, 1.0, True, "1", b"1", None, datetime(2027, 1, 4), datetime(2027, 1, 4, tzinfo=UTC)]
        tables = [make({"n": [1, last]}) for make in (polars.DataFrame, pyarrow.table) for last in (2, 3)]
        return [
            *scalars,
            [1],
            (1,),
            {1},
            {1: 1},
            [[1]],
            ["a", "b"],
            ["a,b"],
            Key(1),
            Key(2),
            Plain(),
            plain,
            *tables,
        ]

    fingerprints = list(map(of_value, different()))
    assert len(set(fingerprints)) == len(fingerprints)
    assert all(map(str.isalnum, fingerprints))
    assert fingerprints == list(map(of_value, different()))


def test_fingerprints_are_the_same_in_every_process(host):
    value = {"b": {"x", "y", "z"}, "a": frozenset("pqr")}
    code = "from runmeter._journal.fingerprints import of_value; print(of_value(%s))"
    printed = host.python("-c", code % "{'a': frozenset('rqp'), 'b': set('zyx')}", PYTHONHASHSEED="7").stdout
    assert printed.strip() == of_value(value)
