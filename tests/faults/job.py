"""A job that uses the client as any job would, and keeps a tally. Its host steers it through a file."""

import json
import os
import random
import sys
import time
from pathlib import Path

from tests.faults.tally import Tally, start_line

STEPS = ("extract", "validate", "transform", "load")
LEVELS = ("info",) * 30 + ("warning", "error")
WORDS = ("read", "wrote", "skipped", "déjà vu", "請求書", 'a "quoted" name', "C:\\in\\today", "100%", "🧾")
IDLE_S = 0.3  # between steps, once the job is ahead of its allowance


class Job:
    def __init__(self, tally, orders_file, earlier_events):
        self.tally = Tally(tally)
        self.chance = random.Random(tally.name)
        self.orders_file = orders_file
        self.earlier_events = earlier_events
        self.take_orders()
        true_ns = time.time_ns
        time.time_ns = lambda: true_ns() + self.orders["clock_error_s"] * 10**9
        time.time = lambda: time.time_ns() / 1e9

    def take_orders(self):
        self.orders = json.loads(self.orders_file.read_bytes())
        self.orders["stop"] |= os.getppid() != self.orders["from"]

    def run(self, job, events):
        import runmeter  # once the clock is ours

        goal = self.tally.events + events
        self.tally.note(start_line(job))
        run = runmeter.start(job, project="faults")
        while self.tally.events < goal and not self.orders["stop"]:
            self.step(run, self.chance.choice(STEPS))
            self.tally.rest()
            if self.earlier_events + self.tally.events >= self.orders["allowance"]:
                time.sleep(IDLE_S)
            self.take_orders()
        self.conclude(run, "finish")
        self.tally.rest()

    def step(self, run, name):
        tally, chance = self.tally, self.chance
        tally.note(f"begin|{name}")
        step = run.step(name).start()
        for _ in range(chance.randint(1, 200)):
            draw = chance.getrandbits(30)
            if draw % 10:
                level, text = LEVELS[draw % 1001 % 32], f"row {tally.events}: {WORDS[draw % 9]} {draw}"
                tally.note(f"log|{name}|{level}|{text}")
                getattr(step.log, level)(text)
            else:
                invoice = tally.events
                tally.note(f'change|{name}|invoices|{{"id":{invoice},"total":{draw}}}')
                step.summary(invoices=[{"id": invoice, "total": draw}])
                tally.note(f"count|{name}|{draw % 997 + 1}", 0)
                step.meter("rows").add(draw % 997 + 1)
        self.conclude(step, f"end|{name}")

    def conclude(self, step, line):
        status = "failure" if self.chance.random() < 0.1 else "success"
        self.tally.note(f"{line}|{status}")
        getattr(step, status)()


if __name__ == "__main__":
    tally, orders_file, earlier_events, *sizes = sys.argv[1:]
    job = Job(Path(tally), Path(orders_file), int(earlier_events))
    for number, size in enumerate(sizes):
        job.run(f"{Path(tally).name}.{number}", int(size))
