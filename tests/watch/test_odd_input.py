"""No run that the store accepts may stop the watch."""

import json
import random
from datetime import UTC, datetime

from runmeter_schemas.events import Event, Message, RunHeader
from tests.support.store import put, rows
from tests.watch.rig import DAY, MONDAY, micros

TEXTS = ["a", "", " ", "it's", "\\", "\0", "\n", "%s", "{keys:String}", "$x$", "\\N", "*", "🧾", '"', "[1"]
IDS = [f"{text}{n}" for text in TEXTS for n in range(8)]
NUMBERS = [0, 1, -1, 15, 10**8, 2**31, 2**62, 2**63 - 1, -(2**63)]
YEARS = (datetime(year, 6, 1, tzinfo=UTC) for year in (1970, 2199))
TIMES = [micros(time) for time in (MONDAY, MONDAY, MONDAY - DAY, *YEARS)]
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


def odd_message(draw):
    def some(choices, *names, chance=0.5):
        return {name: draw.choice(choices) for name in names if draw.random() < chance}

    def event(kind, **fields):
        return Event(draw.randrange(1000), draw.choice(TIMES), kind, **fields)

    header = RunHeader(
        draw.choice(IDS),
        **some(TEXTS, "job", "project", "context", "host"),
        **some(IDS, "parent_id", "root_id", "alias", "parent_alias", "replay_of", chance=0.15),
        **some([1, 15, 10**8], "heartbeat_s"),
    )
    ending = some(TEXTS, "message") | some([0, 10**14], "duration_us") | some(NUMBERS, "code")
    counting = some(TEXTS, "step", "reference") | some(NUMBERS, "reference_count") | some(DATA, "bands")
    events = [
        event("run_start", **some(DATA, "data")),
        event("meter", label=draw.choice(TEXTS), count=draw.choice(NUMBERS), **counting),
        event("step_end", step="s", status="failure", **ending),
        event("run_end", status=draw.choice(["success", "success", "failure", "stopped"]), **ending),
    ]
    return Message(header, draw.sample(events, draw.randint(1, 4)), 1)


def test_odd_runs_are_all_examined_and_passed_on(watching):
    config = """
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
    """
    rig, draw = watching(config), random.Random(1)
    for _ in range(2):
        put(rig.warehouse, *(odd_message(draw) for _ in range(120)), at=micros(rig.now))
        rig.wait(DAY / 2)
    rig.told()
    stored = {run_id for (run_id,) in rows(rig.warehouse, "SELECT run_id FROM run_facts")}
    lines = (rig.home / "runs.jsonl").read_bytes().splitlines()
    assert len(stored) > 60
    assert {json.loads(line)["run_id"] for line in lines} == stored
