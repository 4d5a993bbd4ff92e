"""Generated events in the shapes that stress a worker in different ways."""

import random
from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple

from runmeter_schemas.codec import Format, encode
from runmeter_schemas.events import Event, Message, RunHeader

START = 1_798_761_600 * 10**6
STEPS = ("extract", "validate", "transform", "load")
WORDS = ("read", "wrote", "skipped", "retried", "opened", "closed", "into", "from")
WORDS += ("invoice", "customer", "order", "batch", "file", "table", "after")


class Workload(NamedTuple):
    run_events: int
    concurrent_runs: int
    log_share: float
    meter_share: float  # the rest are steps
    bad_share: float = 0


WORKLOADS = {
    "mixed": Workload(200, 50, 0.45, 0.35),
    "tiny-runs": Workload(6, 50, 0.4, 0.4),
    "huge-runs": Workload(10**9, 3, 0.45, 0.35),
    "log-heavy": Workload(2000, 20, 0.97, 0.02),
    "meter-heavy": Workload(2000, 20, 0.02, 0.97),
    "1%-bad": Workload(200, 50, 0.45, 0.35, 0.01),
}


def messages(workload: Workload, events: int, per_message: int, seed: int = 1) -> Iterator[Message]:
    """Exactly `events` events, from runs that overlap in time."""
    chance = random.Random(seed)
    clock = (START + 100 * tick + chance.randrange(100) for tick in count())
    active = [_run(workload, chance, clock) for _ in range(workload.concurrent_runs)]
    while events:
        slot = chance.randrange(len(active))
        header, emitter, upcoming = active[slot]
        if taken := list(islice(upcoming, min(per_message, events))):
            events -= len(taken)
            yield Message(header, taken, emitter)
        else:
            active[slot] = _run(workload, chance, clock)


def records(workload: Workload, events: int, per_message: int, format: Format) -> Iterator[tuple[str, bytes]]:
    """Keys and values for Kafka. A bad message is an extra copy of a good one, cut short."""
    chance = random.Random(2)
    for message in messages(workload, events, per_message):
        payload = encode(message, format)
        yield message.run.id, payload
        if chance.random() < workload.bad_share:
            yield message.run.id, payload[: chance.randrange(12, len(payload) - 1)]


def _run(
    workload: Workload, chance: random.Random, clock: Iterator[int]
) -> tuple[RunHeader, int, Iterator[Event]]:
    job = chance.randrange(300)
    header = RunHeader(
        f"{chance.getrandbits(128):032x}",
        job=f"job_{job}",
        project=f"project_{job % 12}",
        source="python",
        host=f"etl-{job % 8}",
        user="etl",
    )
    return header, chance.getrandbits(63), _events(workload, chance, clock)


def _events(workload: Workload, chance: random.Random, clock: Iterator[int]) -> Iterator[Event]:
    yield Event(0, next(clock), "run_start")
    totals = {"read": 0, "written": 0}
    step, part, is_open = STEPS[0], 0, False
    for seq in range(1, workload.run_events - 1):
        draw, ts = chance.random(), next(clock)
        if draw < workload.log_share:
            level = "error" if draw < 0.002 else "warning" if draw < 0.02 else "info"
            text = f"{' '.join(chance.choices(WORDS, k=5))} {chance.randrange(10**6)}"
            yield Event(seq, ts, "log", step, level, text)
        elif draw < workload.log_share + workload.meter_share:
            label = chance.choice(("read", "written"))
            totals[label] += chance.randrange(1000)
            yield Event(seq, ts, "meter", step, label=label, count=totals[label])
        elif is_open := not is_open:
            step, part = chance.choice(STEPS), part + 1
            yield Event(seq, ts, "step_start", step, part=part)
        else:
            yield Event(
                seq, ts, "step_end", step, part=part, status="success", duration_us=chance.randrange(10**7)
            )
    status = "failure" if chance.random() < 0.03 else "success"
    yield Event(workload.run_events - 1, next(clock), "run_end", status=status, sent=workload.run_events)
