"""Generated events, and the ways in which they may be delivered.

There are few values to choose from, so that ties, revisions, clocks that step back and rings are common.
"""

import json
from itertools import count
from typing import get_args

import msgspec
from msgspec.structs import replace

from runmeter_schemas.codec import encode
from runmeter_schemas.events import Event, Level, Message, RunHeader
from tests.streams.reference import Fact, grouped, moment

SECOND = 10**6
MONTH_END = 1_798_761_600 * SECOND  # midnight, 1 January 2027
RUNS = "abcdef"
TEXTS = [None, "", "a", "b", "é", 'it\'s "so"\n\\', "😀"]
BANDS = [None, '{"low":[0,30],"mid":[31,60],"high":[61,100]}', '{"few":[0,5],"many":[5,null]}']
FLAT = "flat"  # as a source, it tells `deliveries` to spell an event flat


def generate(chance):
    """Yields facts. Those of one identity are versions of one event."""
    pick = chance.choice
    for run_id in RUNS:
        alias = pick(["run ", "step "]) + pick(RUNS[:3])
        above = pick([{}, {"parent_id": pick(RUNS + "z")}, {"parent_alias": alias}])
        above |= pick([{}, {}, {}, {"root_id": pick(RUNS)}, {"root_alias": f"run {pick(RUNS[:3])}"}])
        about = {"job": pick(TEXTS), "alias": f"run {pick(RUNS[:3])}", "heartbeat_s": pick([None, 1, 10])}
        headers = [RunHeader(run_id, **about, **above), RunHeader(run_id, host=pick(TEXTS))]
        ends = pick([True, False])
        for emitter in chance.sample([0, 1, 2, 2**63 - 1], chance.randint(1, 2)):
            events = [generate_event(chance, seq) for seq in range(pick([1, 3, 12, 60]))]
            events = [event for event in events if ends or event.kind != "run_end"]
            source = None if emitter else pick([None, FLAT, FLAT, "hop"])
            sender = [replace(header, source=source) for header in headers]
            yield from (
                flat(chance, sender, events) if source == FLAT else sent(chance, sender, emitter, events)
            )


def generate_event(chance, seq):
    pick = chance.choice
    ending = {
        "status": pick(["success", "failure", "stopped"]),
        "duration_us": pick([None, 0, 1499, 7_000_000]),
        "message": pick(TEXTS),
    }
    part = chance.randrange(3)
    step = {"step": pick(["x", "x/y"]), "part": part, "alias": pick([None, f"step {RUNS[part]}"])}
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
            ("summary", {"label": "invoices", "data": pick(['{"id":1}', '{"id":2.5}'])}),
            *[("step_start", step), ("step_end", step | ending), ("meter", meter), ("log", log)] * 2,
        ]
    )
    return Event(
        seq, MONTH_END + chance.randint(-3, 3) * 700_001, kind, order=pick([None, None, 5]), **fields
    )


def sent(chance, headers, emitter, events):
    """As messages, with records in pieces, some of which never arrive."""
    pick, seqs = chance.choice, count(100)
    for part in range(chance.randrange(3)):
        pieces = list(enumerate(['{"id":', f"{part}", ',"é":1}']))
        for order, piece in chance.sample(pieces, pick([2, 3, 3])):
            fields = {"label": "large", "part": part, "count": len(pieces), "order": order}
            events.append(Event(next(seqs), MONTH_END, "summary", data=piece, **fields))
    if events:
        events[-1].sent = pick([len(events), len(events), None])
    for event in events:
        fact = Fact(pick(headers), emitter, event, MONTH_END + pick([0, 20, 50]) * SECOND)
        yield fact
        if event.kind == "log" and fact.header.source == "hop":  # the row was half-written, and is now whole
            yield fact._replace(event=replace(event, message="A whole row"), arrival=fact.arrival + SECOND)


def flat(chance, headers, events):
    """With the times and orders that they will be given. Some have a second version."""
    for number, event in enumerate(events):
        arrival = MONTH_END + number * SECOND
        ts = chance.choice([arrival, MONTH_END + chance.randint(-3, 3) * SECOND + 1000 * number + 1001])
        header = headers[1] if event.kind.startswith("step_") else chance.choice(headers)  # with no alias
        fact = Fact(header, 0, replace(event, ts=ts, order=ts // 1000 << 20), arrival)
        yield fact
        other = {"meter": {"count": 7}, "run_end": {"status": "stopped"}, "log": {"message": "ab"}}
        if event.kind in other and chance.random() < 0.5:
            yield fact._replace(event=replace(fact.event, **other[event.kind]))


def deliveries(chance, facts):
    """Batches of (payload, arrival). A repeat comes later than the first copy, or is a replay of it."""
    repeats = [
        fact._replace(
            arrival=fact.arrival + chance.choice([0, 0 if fact.header.source == "hop" else 55]) * SECOND
        )
        for fact in chance.choices(facts, k=chance.randrange(len(facts)))
    ]
    stream = facts + repeats
    chance.shuffle(stream)
    # Numbered events may be stored in any order. Others keep the time of the copy that is stored first.
    copies = grouped(
        range(len(stream)), lambda n: (stream[n].header.id, stream[n].emitter, stream[n].event.seq)
    )
    for (_, emitter, _), places in copies.items():
        if not emitter and stream[places[0]].header.source != "hop":
            first = min(places, key=lambda place: stream[place].arrival)
            stream[places[0]], stream[first] = stream[first], stream[places[0]]
    cuts = sorted(chance.choices(range(len(stream)), k=chance.randint(0, 3)))
    for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True):
        together = grouped(stream[start:end], lambda fact: (*fact[:2], fact.arrival, chance.randrange(3)))
        yield [
            (payload, arrival)
            for (header, emitter, arrival, _), own in together.items()
            for payload in payloads(chance, header, emitter, [fact.event for fact in own])
        ]


def payloads(chance, header, emitter, events):
    if header.source != FLAT:
        yield encode(Message(header, events, emitter), chance.choice(["json", "avro"]))
        return
    for event in events:
        fields = msgspec.to_builtins(header) | msgspec.to_builtins(event)
        fields |= {name: json.loads(fields[name]) for name in ("data", "bands") if name in fields}
        fields |= {"run_id": fields.pop("id"), "event_id": str(fields.pop("seq")), "order": None}
        fields["ts"] = moment(event.ts).isoformat() if event.ts % 1000 else None  # or it is its arrival
        yield json.dumps(fields, separators=(",", ":")).encode()
