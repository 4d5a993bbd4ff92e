"""One check: take in what arrived, judge silence, and tell people."""

import threading
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

import msgspec

from runmeter_streams.metrics import EVENTS
from runmeter_streams.progress import Clock, gateway_outages
from runmeter_streams.watch import jobs
from runmeter_streams.watch.alerts import alert_for, announcement_times, to_announce
from runmeter_streams.watch.arrivals import Arrivals, RunId
from runmeter_streams.watch.examiner import Examiner, Moment
from runmeter_streams.watch.findings import Finding
from runmeter_streams.watch.incidents import LAG, Incidents
from runmeter_streams.watch.outbox import Outbox
from runmeter_streams.watch.runs import Job
from runmeter_streams.watch.schedules import expected_as, schedules
from runmeter_streams.watch.setup import Setup
from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse

RUNS_AT_ONCE = 2500
SAVE_EVERY = timedelta(seconds=10)
# How long an idle watch rests. Only a query tells of what other processes store.
REST_ALONE = SAVE_EVERY
REST_SHARED = timedelta(seconds=2)


class State(msgspec.Struct):
    keeper: str
    since: datetime
    through: datetime
    saved_at: datetime
    stored_after: int = 0
    last_stored_at: datetime | None = None
    lag_limit_s: float = 0


class Relieved(Exception):
    """Another process may be watching by now, and what this one remembers must not overwrite its work."""


def stored_state(warehouse: Warehouse) -> State | None:
    return next(iter(records.read(warehouse, State, "watch_state")), None)


def _events_written() -> float:
    return sum(sample.value for metric in EVENTS.collect() for sample in metric.samples)


class Watch:
    """Goes on from where the last one stopped. After any error, close it and make another."""

    def __init__(
        self,
        warehouse: Warehouse,
        setup: Setup,
        clock: Clock,
        keeper: str = "",
        relieved: threading.Event | None = None,
    ) -> None:
        self.relieved = relieved or threading.Event()
        self.warehouse = warehouse
        self.setup = setup
        self.config = setup.config
        self.clock = clock
        self.keeper = keeper
        now = clock()
        self.state = state = stored_state(warehouse) or State(keeper, now, now, now)
        self.saved_at: datetime | None = None
        self.arrivals = Arrivals(warehouse, state.stored_after)
        self.schedules = list(schedules(self.config, state.since, state.through))
        self.incidents = Incidents(warehouse, now)
        self.resumed = [row.run_id for row in records.read(warehouse, RunId, "watch_running")]
        self.outbox = Outbox(warehouse, setup.destinations, clock)
        self.examiner = Examiner(warehouse, setup, self.incidents, self.outbox)
        self.events_written = 0.0  # by this process, before the last check
        self.rest_until = now

    def has_work(self) -> bool:
        """Whether a check could find anything. This costs no query."""
        resting = self.incidents.now <= self.clock() < self.rest_until
        return not resting or _events_written() != self.events_written

    def check(self) -> None:
        """Each write can be repeated, and the place is saved last, so a crash loses nothing."""
        self.events_written = _events_written()
        self.incidents.now = now = self.clock()
        self._note_lag(now)  # before moving on, or an outage that has just ended would go unreported
        self._announce()
        arrived, through = self.arrivals.poll()
        through = max(self.state.through, through or self.state.through)
        run_ids = list(dict.fromkeys((*arrived, *self.resumed, *self.examiner.due(now, through))))
        overdue = [one for schedule in self.schedules if (one := schedule.overdue(through))]
        if run_ids or overdue:
            moment = Moment(now, through, self.state.since, gateway_outages(self.warehouse))
            self.incidents.refresh()
            for start in range(0, len(run_ids), RUNS_AT_ONCE):
                seen = self.examiner.examine(run_ids[start : start + RUNS_AT_ONCE], moment)
                self._announce()
                records.write(self.warehouse, "watched_runs", seen)
            self._note_missed(overdue, moment)
        self.arrivals.done()
        self.resumed = []
        moved = through - self.state.through > SAVE_EVERY / 2
        self.state.through = through
        if arrived:
            self.state.last_stored_at = datetime.fromtimestamp(self.arrivals.taken[-1] / 1e6, UTC)
        self._note_lag(now)
        self._note_deliveries()
        self._announce()
        if run_ids or overdue or moved or not self.saved_at or abs(now - self.saved_at) >= SAVE_EVERY:
            self._save_place(now)
        self.rest_until = now if arrived else min(self._deadlines(now))

    def close(self) -> None:
        self.outbox.close()

    def _deadlines(self, now: datetime) -> Iterator[datetime]:
        yield now + (REST_ALONE if self.warehouse.embedded else REST_SHARED)
        yield from (schedule.deadline for schedule in self.schedules)
        yield from (time for time, _ in announcement_times(self.incidents))
        for wait in self.examiner.waits.values():
            yield from filter(None, (wait.by_progress, wait.by_clock))

    def _note_missed(self, overdue: Sequence[tuple[datetime, Finding]], moment: Moment) -> None:
        starts: dict[Job, datetime] = {}
        for latest in jobs.latest_of(self.warehouse, (found.attempt.job for _, found in overdue)):
            for expected in expected_as(latest.job):
                starts[expected] = max(latest.last_start, starts.get(expected, latest.last_start))
        for due, found in overdue:
            if (start := starts.get(found.attempt.job)) and start >= found.attempt.began:
                continue
            if any(outage.since <= due <= outage.until for outage in moment.outages):
                self.incidents.report_unconfirmed(found)
            else:
                self.incidents.report(found)

    def _note_lag(self, now: datetime) -> None:
        behind = now - self.state.through > self.config.lag_limit
        since = self.config.time_text(self.state.through)
        summary = (
            f"a worker, the server or Kafka was down or is behind, so silence since {since} is not yet judged"
        )
        if not behind or not (LAG in self.incidents.open and self.incidents.open[LAG].causes):
            self.incidents.set_condition(LAG, LAG, summary if behind else None)

    def _note_deliveries(self) -> None:
        couriers = self.outbox.couriers
        for name, courier in couriers.items():
            if (trouble := courier.trouble()) or courier.proven:
                self.incidents.set_condition("delivery", name, trouble and f"{name} {trouble}")
        removed = [
            key for key, one in self.incidents.open.items() if one.kind == "delivery" and key not in couriers
        ]
        for name in removed:
            self.incidents.set_condition("delivery", name, None)

    def _announce(self) -> None:
        if next(to_announce(self.incidents), None):
            self.incidents.refresh()
        entries = []
        for incident in sorted(to_announce(self.incidents), key=lambda one: one.last_at):
            body = msgspec.json.encode(alert_for(incident, self.setup.url)).decode()
            job = Job(incident.project, incident.job, incident.context)
            for name, audience in self.config.notify.items():
                if incident.kind in audience.kinds and (
                    incident.kind in (LAG, "delivery") or audience.wants(job)
                ):
                    entries.append((f"notify.{name}", incident.run_id, body))
            incident.announced = True
            self.incidents.changed.add(incident)
        self._stop_if_relieved()
        self.outbox.put(entries)
        self.incidents.save()

    def _stop_if_relieved(self) -> None:
        if self.relieved.is_set():
            raise Relieved

    def _save_place(self, now: datetime) -> None:
        self._stop_if_relieved()
        self.state.keeper = self.keeper
        self.state.stored_after = self.arrivals.after
        self.state.lag_limit_s = self.config.lag_limit.total_seconds()
        self.state.saved_at = self.saved_at = now
        records.write(self.warehouse, "watch_state", [self.state])
