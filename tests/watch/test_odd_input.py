"""No run that the store accepts may stop the watch."""

import json
import random
import sqlite3
from contextlib import closing

import pytest

from runmeter_schemas.events import Event, Message, RunHeader
from runmeter_schemas.limits import MAX_DURATION_US, MAX_MESSAGE_BYTES, MAX_TS, MIN_TS
from tests.support.store import put, rows
from tests.watch.rig import DAY, MONDAY, micros, run

TEXTS = ["a", "", " ", "it's", "\\", "\0", "\n", "%s", "{keys:String}", "$x$", "\\N", "*", "🧾", '"', "[1"]
IDS = [f"{text}{n}" for text in TEXTS for n in range(8)]
NUMBERS = [0, 1, -1, 15, 10**8, 2**31, 2**62, 2**63 - 1, -(2**63)]
TIMES = [micros(MONDAY), micros(MONDAY), micros(MONDAY - DAY), MIN_TS, MAX_TS - 1]
DATA = [
    "{}",
    "[1]",
    "not json",
    '{"bad": [0, null]}',
    '{"bad": "x"}',
    "[" * 3000 + "]" * 3000,
    "{\n}",
    "[1e999]",
]


def any_text(draw, most_bytes):
    """From all of Unicode but the surrogates."""
    planes = [(0, 0x80), (0x80, 0xD800), (0xE000, 0x110000)]
    piece = "".join(chr(draw.randrange(*draw.choice(planes))) for _ in range(20))
    return (piece * (most_bytes // 20 + 1)).encode()[: draw.choice([9, most_bytes])].decode(errors="ignore")


def odd_message(draw):
    names = [draw.choice(TEXTS), draw.choice(TEXTS), any_text(draw, 4096)]
    data = [*DATA, *[json.dumps({any_text(draw, 50): any_text(draw, 20_000)})] * 4]

    def some(choices, *names, chance=0.5):
        return {name: draw.choice(choices) for name in names if draw.random() < chance}

    def event(kind, **fields):
        return Event(
            draw.randrange(1000), draw.choice([*TIMES, draw.randrange(MIN_TS, MAX_TS)]), kind, **fields
        )

    header = RunHeader(
        draw.choice([draw.choice(IDS), any_text(draw, 256)]),
        **some(names, "job", "project", "context", "host"),
        **some(IDS, "parent_id", "root_id", "alias", "parent_alias", "replay_of", chance=0.15),
        **some([1, 15, 10**8], "heartbeat_s"),
    )
    ending = (
        some([*names, any_text(draw, 100_000)], "message")
        | some([0, MAX_DURATION_US], "duration_us")
        | some(NUMBERS, "code")
    )
    counting = some(names, "step", "reference") | some(NUMBERS, "reference_count") | some(DATA, "bands")
    events = [
        event("run_start", **some(data, "data")),
        event("meter", label=draw.choice(names), count=draw.choice(NUMBERS), **counting),
        event("step_end", step="s", status="failure", **ending),
        event("run_end", status=draw.choice(["success", "success", "failure", "stopped"]), **ending),
    ]
    return Message(header, draw.sample(events, draw.randint(1, 4)), 1)


@pytest.mark.slow
def test_odd_runs_are_all_examined_and_passed_on(watching, hook):
    config = f"""
        [[jobs]]
        name = "*"
        time_limit = "366d"
        [[jobs]]
        name = "a"
        balances = ["a = *:a"]
        [subscriptions.log]
        file = "runs.jsonl"
        steps = true
        [subscriptions.table]
        database = "sqlite:///runs.db"
        [subscriptions.hook]
        webhook = "http://{hook.address}"
        at = "start"
        history = true
    """
    rig, draw = watching(config), random.Random(1)
    for _ in range(2):
        put(rig.warehouse, *(odd_message(draw) for _ in range(120)), at=micros(rig.now))
        rig.wait(DAY / 2)
    rig.wait(DAY)
    rig.drain()
    rig.send(run("after all that", rig.now, "failure"))
    rig.wait(DAY / 24)
    rig.drain()
    stored = {run_id for (run_id,) in rows(rig.warehouse, "SELECT run_id FROM run_facts")}
    lines = (rig.home / "runs.jsonl").read_bytes().splitlines()
    assert (len(stored) > 100, rig.letters()) == (True, [])
    assert max(map(len, lines)) <= MAX_MESSAGE_BYTES
    assert {json.loads(line)["run_id"] for line in lines} == stored
    assert {one["run_id"] for one in hook.taken if "run_id" in one} == stored
    with closing(sqlite3.connect(rig.home / "runs.db")) as database:
        notices = database.execute("SELECT notice FROM runmeter_runs")
        assert {json.loads(notice)["run_id"] for (notice,) in notices} == stored
    assert "after all that failed" in str([one for one in hook.taken if "title" in one])
