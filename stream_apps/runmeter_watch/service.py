"""One check: take in what arrived, judge silence, and tell people."""

import logging
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

import msgspec

from runmeter_common.clock import Clock
from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.containment import blames_an_item, cause_of, isolate
from runmeter_warehouse.uptime import gateway_outages
from runmeter_watch.changed_runs import Arrivals
from runmeter_watch.dead_letters import WATCH, Pile, SetAside
from runmeter_watch.delivery.alerts import alert_for, announcement_times, to_announce
from runmeter_watch.delivery.outbox import Outbox
from runmeter_watch.delivery.queues import Entry
from runmeter_watch.incidents import job_state, troubles
from runmeter_watch.incidents.findings import Finding
from runmeter_watch.incidents.incident import Incident
from runmeter_watch.incidents.tracker import Incidents
from runmeter_watch.monitor import UNJUDGED, Moment, RunMonitor
from runmeter_watch.rules.schedules import expected_as, schedules
from runmeter_watch.runs import Job, RunId
from runmeter_watch.setup import Setup

log = logging.getLogger(__name__)

RUNS_AT_ONCE = 2500
SAVE_EVERY = timedelta(seconds=10)
# How long an idle watch rests. Only a query tells of what other processes store.
REST_ALONE = SAVE_EVERY
REST_SHARED = timedelta(seconds=2)
_TABLES = (
    "incident_records",
    "job_samples",
    "latest_successes",
    "outbox",
    "run_ties",
    "watched_jobs",
    "watched_runs",
)


class State(msgspec.Struct):
    keeper: str
    since: datetime
    through: datetime
    saved_at: datetime
    stored_after: int = 0
    last_stored_at: datetime | None = None
    lag_limit_s: float = 0


class LeadershipLost(Exception):
    """Another process may be watching by now, and what this one remembers must not overwrite its work."""


def stored_state(warehouse: Warehouse) -> State | None:
    return next(iter(records.read(warehouse, State, "watch_state")), None)


class Watch:
    """Goes on from where the last one stopped. After any error, close it and make another."""

    def __init__(
        self,
        warehouse: Warehouse,
        setup: Setup,
        clock: Clock,
        keeper: str = "",
        revoked: threading.Event | None = None,
    ) -> None:
        self.revoked = revoked or threading.Event()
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
        self.set_aside = SetAside(warehouse)
        self.piles: dict[str, Pile] = {}
        self.outbox = Outbox(warehouse, setup.destinations, self.set_aside, clock)
        self.examiner = RunMonitor(warehouse, setup)
        self.events_stored = False  # by this process, since the last check began
        self.rest_until = now

    def has_work(self) -> bool:
        """Whether a check could find anything. This costs no query."""
        resting = self.incidents.now <= self.clock() < self.rest_until
        return self.events_stored or not resting

    def check(self) -> None:
        """Each write can be repeated, and the place is saved last, so a crash loses nothing."""
        self.events_stored = False
        self.incidents.now = now = self.clock()
        # Before moving on, or an outage that has just ended would go unreported.
        troubles.note_lag(self.incidents, self.state.through, self.config)
        self._announce()
        arrived, through = self.arrivals.poll()
        through = max(self.state.through, through or self.state.through)
        retries = self.set_aside.retries() if self.arrivals.has_retries else {}
        retried = {entry.run_id for entry in retries.values() if entry.destination == WATCH}
        run_ids = list(dict.fromkeys((*arrived, *self.resumed, *retried, *self.examiner.due(now, through))))
        overdue = [one for schedule in self.schedules if (one := schedule.overdue(through))]
        if run_ids or overdue:
            moment = Moment(now, through, self.state.since, gateway_outages(self.warehouse))
            self.incidents.refresh()
            above = self._examine_each(run_ids, moment, retried)
            self._examine_each(sorted(above), moment)
            self._note_missed(overdue, moment)
        self._send_again(retries.values())
        self.set_aside.retried(retries)
        self.arrivals.done()
        self.resumed = []
        moved = through - self.state.through > SAVE_EVERY / 2
        self.state.through = through
        if arrived:
            self.state.last_stored_at = datetime.fromtimestamp(self.arrivals.taken[-1] / 1e6, UTC)
        self._note_troubles()
        self._announce()
        if run_ids or overdue or moved or not self.saved_at or abs(now - self.saved_at) >= SAVE_EVERY:
            self._save_place(now)
        self.rest_until = now if arrived or retries else min(self._deadlines(now))

    def close(self) -> None:
        self.outbox.close()

    def _examine_each(
        self, run_ids: Sequence[str], moment: Moment, retried: Collection[str] = ()
    ) -> set[str]:
        """Set aside those that cannot be judged. Returns the runs whose balances the others are part of."""
        above: set[str] = set()
        for start in range(0, len(run_ids), RUNS_AT_ONCE):
            batch = run_ids[start : start + RUNS_AT_ONCE]

            def attempt(some: slice, batch: Sequence[str] = batch) -> None:
                above.update(self._examine(batch[some], moment))

            for index, error in isolate(len(batch), attempt, self._check_store):
                self._set_aside(batch[index], error, batch[index] in retried)
        return above

    def _examine(self, run_ids: Sequence[str], moment: Moment) -> set[str]:
        """If it raises, the incidents are left as they were last saved."""
        self._stop_if_revoked()
        try:
            examination = self.examiner.examine(run_ids, moment, self.incidents)
            self._stop_if_revoked()
            self.outbox.put(examination.notices)
            self._announce()
            self.set_aside.release(examination.released)
            records.write(self.warehouse, "watched_runs", examination.seen)
        except BaseException as error:
            if blames_an_item(error):
                self.incidents = Incidents(self.warehouse, moment.now)
                self.incidents.refresh()
            raise
        self.examiner.wait_for(run_ids, examination.waits)
        return examination.above

    def _check_store(self) -> None:
        """Raises if a failure may be no run's fault."""
        self._stop_if_revoked()
        self.warehouse.check_writes(_TABLES)

    def _set_aside(self, run_id: str, error: BaseException, retried: bool = False) -> None:
        """Once, however often its events or a restart bring the run up."""
        seen = self.examiner.seen([run_id])[run_id]
        if retried or seen.note != UNJUDGED:
            log.warning("run %r cannot be judged, and is now a dead letter", run_id, exc_info=error)
            self.set_aside.keep(Entry(run_id, WATCH), cause_of(error))
            records.write(self.warehouse, "watched_runs", [msgspec.structs.replace(seen, note=UNJUDGED)])
        self.examiner.wait_for([run_id], {})

    def _send_again(self, entries: Iterable[Entry]) -> None:
        known = []
        for entry in entries:
            if entry.destination in self.outbox.couriers:
                known.append(entry)
            elif entry.destination != WATCH:
                self.set_aside.keep(entry, "it is no longer in runmeter.toml")
        self.outbox.put(known)

    def _deadlines(self, now: datetime) -> Iterator[datetime]:
        yield now + (REST_ALONE if self.warehouse.embedded else REST_SHARED)
        yield from (schedule.deadline for schedule in self.schedules)
        yield from (time for time, _ in announcement_times(self.incidents))
        for wait in self.examiner.waits.values():
            yield from filter(None, (wait.by_progress, wait.by_clock))

    def _note_missed(self, overdue: Sequence[tuple[datetime, Finding]], moment: Moment) -> None:
        starts: dict[Job, datetime] = {}
        for latest in job_state.latest_of(self.warehouse, (found.attempt.job for _, found in overdue)):
            for expected in expected_as(latest.job):
                starts[expected] = max(latest.last_start, starts.get(expected, latest.last_start))
        for due, found in overdue:
            if (start := starts.get(found.attempt.job)) and start >= found.attempt.began:
                continue
            if any(outage.since <= due <= outage.until for outage in moment.outages):
                self.incidents.report_unconfirmed(found)
            else:
                self.incidents.report(found)

    def _note_troubles(self) -> None:
        before, self.piles = self.piles, self.set_aside.piles()
        if self.piles != before:  # which a dismissal may explain
            self.incidents.refresh()
        troubles.note_lag(self.incidents, self.state.through, self.config)
        troubles.note_deliveries(self.incidents, self.outbox.couriers)
        troubles.note_dead_letters(self.incidents, self.piles)

    def _announce(self) -> None:
        """Queue the alerts that are due, and save the incidents."""
        if next(to_announce(self.incidents), None):
            self.incidents.refresh()
        due = sorted(to_announce(self.incidents), key=lambda one: one.last_at)
        self._stop_if_revoked()
        for index, error in isolate(len(due), lambda some: self._alert(due[some]), self._check_store):
            self._set_aside(due[index].run_id or "", error)
        for incident in due:
            incident.announced = True
            self.incidents.changed.add(incident)
        self.incidents.save()

    def _alert(self, incidents: Sequence[Incident]) -> None:
        entries = []
        for incident in incidents:
            body = msgspec.json.encode(alert_for(incident, self.setup.url)).decode()
            entries += [
                Entry(incident.run_id or "", place, body) for place in self.setup.recipients(incident)
            ]
        self.outbox.put(entries)

    def _stop_if_revoked(self) -> None:
        if self.revoked.is_set():
            raise LeadershipLost

    def _save_place(self, now: datetime) -> None:
        self._stop_if_revoked()
        self.state.keeper = self.keeper
        self.state.stored_after = self.arrivals.after
        self.state.lag_limit_s = self.config.lag_limit.total_seconds()
        self.state.saved_at = self.saved_at = now
        records.write(self.warehouse, "watch_state", [self.state])
