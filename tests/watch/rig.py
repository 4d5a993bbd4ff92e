"""A watch on the real store, with a clock that the test moves."""

import json
import uuid
from datetime import UTC, datetime, timedelta
from time import monotonic, sleep

from runmeter_common.settings import Settings
from runmeter_schemas.events import Event, Message, RunHeader
from runmeter_server.admin import dead_letters
from runmeter_warehouse import records
from runmeter_warehouse.maintenance.dead_letters import WATCH_SOURCES
from runmeter_warehouse.uptime import Interval
from runmeter_watch.service import Watch
from runmeter_watch.setup import load_setup
from tests.support.store import put, rows

SECOND, MINUTE, HOUR, DAY = (timedelta(**{unit: 1}) for unit in ("seconds", "minutes", "hours", "days"))
# Ahead of any real clock, by which `open_incidents` judges whether the watch has stopped.
MONDAY = datetime(2126, 3, 4, tzinfo=UTC)
IMPORTED = '{"imported": true}'


def micros(time):
    return (time - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


def run(
    job, ended, status="success", *, took=MINUTE, meters=None, message=None, events=(), params=None, **header
):
    """A whole run. With no `status` it has only started, at `ended`."""
    began = ended - took if status else ended
    all_events = [Event(0, micros(began), "run_start", data=params and json.dumps(params))]
    for path, count in (meters or {}).items():
        step, _, label = path.rpartition("/")
        all_events.append(Event(len(all_events), micros(began), "meter", step, label=label, count=count))
    for fields in events:
        all_events.append(Event(len(all_events), micros(began), **fields))
    if status:
        count = len(all_events)
        all_events.append(
            Event(count, micros(ended), "run_end", status=status, message=message, sent=count + 1)
        )
    return Message(RunHeader(header.pop("id", None) or uuid.uuid4().hex, job, **header), all_events, 1)


def later(message, time, kind="run_end", /, **fields):
    """One more event of a run."""
    return Message(message.run, [Event(micros(time), micros(time), kind, **fields)], 1)


class Rig:
    def __init__(self, warehouse, home, config="", now=MONDAY, **settings):
        self.warehouse = warehouse
        self.home = home
        self.settings = Settings({"HOME": str(home), **settings})
        self.now = now
        self.watch = None
        self.restart(config)

    def restart(self, config=None):
        if config is not None:
            (self.home / "runmeter.toml").write_text(f'timezone = "UTC"\n{config}')
        self.close()
        self.watch = Watch(self.warehouse, load_setup(self.settings), lambda: self.now)
        self.watch.check()

    def close(self):
        if self.watch:
            self.watch.close()

    def send(self, *messages, at=None):
        assert put(self.warehouse, *messages, at=micros(at or self.now)) == []
        self.watch.check()

    def wait(self, time):
        """Time passes, and ingestion keeps up."""
        state, limit = self.watch.state, self.watch.config.lag_limit
        if self.now - state.watermark <= limit:  # as if it had been checking all along
            state.watermark = max(state.watermark, self.now + time - limit)
        self.now += time
        records.write(self.warehouse, "progress", [{"topic": "", "partition": 0, "through": self.now}])
        self.watch.check()

    def listened(self, since, until):
        records.write(self.warehouse, "gateway_spells", [Interval(since, until)])

    def incidents(self):
        return self.warehouse.query("open_incidents")

    def open(self):
        return sorted((one["kind"], one["job"] or "") for one in self.incidents())

    def closed(self):
        return rows(
            self.warehouse,
            "SELECT kind, job, resolution FROM incidents WHERE resolution != 'merged' ORDER BY ALL",
        )

    def note(self, message):
        return [row["note"] for row in self.warehouse.query("run_skipped_checks", run_id=message.run.id)]

    def letters(self):
        """The origin and reason of each of the watch's dead letters."""
        own = f"refusals FINAL WHERE source IN {WATCH_SOURCES}"
        return rows(self.warehouse, f"SELECT origin, reason FROM {own} ORDER BY origin, received_at")

    def retry(self):
        assert dead_letters.retry(self.warehouse, None, None)["refused"] == 0
        self.watch.check()

    def drain(self):
        """Wait until every destination has taken its queue. Most tests do, so it polls finely."""
        deadline = monotonic() + 90
        for worker in self.watch.outbox.workers.values():
            while worker.saved_position < worker.queued:
                assert monotonic() < deadline, f"{worker.name} {worker.error}"
                sleep(0.002)
