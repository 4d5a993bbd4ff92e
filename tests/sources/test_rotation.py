"""Identical rows on both sides of a log's rotation are different passes. Those of a copy are not."""

import gzip
import itertools

import pytest

from runmeter_sources.talend.rows import METER
from tests.sources.support import Collected, lines, meter
from tests.sources.test_follow import append, follow  # noqa: F401

PASS = lines(meter(40))
EARLIER = lines(meter(1, moment="2026-03-14 01:59:59"))


def total(*sessions):
    """What the store would add up."""
    events = (event for session in sessions for message in session.messages for event in message.events)
    return sum({event.seq: event.count for event in events}.values())


def write(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return [folder / name for name in texts]


@pytest.mark.parametrize(
    "names",
    [
        ("m.txt.2.gz", "m.txt.1", "m.txt"),
        ("m.10.txt", "m.9.txt", "m.txt"),
        ("m.txt-20260313.gz", "m.txt-20260314.gz", "m.txt"),
        ("m_2026-03-14.1.txt", "m_2026-03-14.2.txt", "m.txt"),
    ],
)
def test_in_any_order_together_or_apart(tmp_path, names):
    paths = write(tmp_path, dict(zip(names, (EARLIER + PASS, PASS, PASS + PASS), strict=True)))
    together = [Collected(*order) for order in (*itertools.permutations(paths), [tmp_path])]
    assert {total(one) for one in together} == {161}
    assert total(*map(Collected, paths)) == total(*together, *map(Collected, paths)) == 161


def test_the_store_adds_them_up(store):
    store.load(*write(store.folder, {"old/m.txt.1": PASS, "m.txt": PASS}))
    assert store.rows("SELECT count FROM meters") == [(80,)]


def test_a_file_that_was_imported_before_it_was_rotated_counts_once(tmp_path):
    imports = []
    for names in ["m.txt"], ["m.txt.1", "m.txt"], ["m.txt.2", "m.txt.1", "m.txt"]:
        write(tmp_path, dict.fromkeys(names, PASS))
        imports.append(Collected(tmp_path))
        assert total(*imports) == 40 * len(names)
    (tmp_path / "m.txt.2").unlink()
    assert total(*imports, Collected(tmp_path)) == 120


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (dict.fromkeys(["m.txt", "m.txt.bak", "copy of m.txt", "backup/m.txt", "m.txt.gz"], PASS), 40),
        ({"m.txt.1": PASS, "m.txt.1.gz": PASS, "m.txt": PASS}, 80),
        (dict.fromkeys(["m.txt.1", "m.txt"], EARLIER + PASS), 41),
        ({"m_20260313.csv": lines(METER) + EARLIER + PASS, "m_20260314.csv": lines(METER) + PASS}, 41),
    ],
    ids=["copies", "a packed copy", "a copy named as if rotated", "exports that overlap"],
)
def test_copies_count_once(tmp_path, texts, expected):
    write(tmp_path, texts)
    assert total(Collected(tmp_path)) == expected


@pytest.mark.parametrize("whole_folder", [False, True])
@pytest.mark.parametrize("how", ["m.txt.1", "any other name", "copy and truncate"])
def test_under_follow(follow, tmp_path, how, whole_folder):  # noqa: F811
    (path,) = write(tmp_path, {"logs/m.txt": EARLIER + PASS})
    news = follow(path.parent if whole_folder else path)
    events = [*news()]
    if how == "copy and truncate":
        path.with_name("m.txt.1").write_bytes(path.read_bytes())
        path.write_text("")
    else:
        path.rename(path.with_name(how))
    append(path, PASS)
    events += news()
    events += [event for message in Collected(path.parent).messages for event in message.events]
    assert sum({event.seq: event.count for event in events}.values()) == 81
