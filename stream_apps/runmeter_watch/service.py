"""The watch's loop: process the runs that changed or fell due, find missed ones, and queue the alerts."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from threading import Event

import msgspec

from runmeter_common.clock import Clock
from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.containment import blames_an_item, cause_of, isolate
from runmeter_warehouse.uptime import gateway_outages
from runmeter_watch import system_incidents
from runmeter_watch.changed_runs import ChangedRuns
from runmeter_watch.dead_letters import WATCH, DeadLetterGroup, DeadLetterQueue
from runmeter_watch.delivery.alerts import alert_for, announcement_times, to_announce
from runmeter_watch.delivery.outbox import Outbox
from runmeter_watch.findings import Finding
from runmeter_watch.incidents import job_state
from runmeter_watch.incidents.incident import Incident
from runmeter_watch.incidents.tracker import IncidentTracker
from runmeter_watch.monitor import UNJUDGED, CheckContext, RunMonitor
from runmeter_watch.queues import OutboxMessage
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
    *("incident_records", "job_samples", "latest_successes", "outbox"),
    *("run_ties", "watched_jobs", "watched_runs"),
)


class WatchState(msgspec.Struct):
    """The one row of `watch_state`: the watch's checkpoint, and the leader's lease."""

    leader_id: str = msgspec.field(name="keeper")
    since: datetime
    watermark: datetime = msgspec.field(name="through")
    saved_at: datetime
    stored_after: int = 0
    last_stored_at: datetime | None = None
    lag_limit_s: float = 0


class LeadershipLost(Exception):
    """Another process may be the leader by now, and this one's memory must not overwrite its work."""


def stored_state(warehouse: Warehouse) -> WatchState | None:
    return next(iter(records.read(warehouse, WatchState, "watch_state")), None)


class Watch:
    """Goes on from the stored checkpoint. After any error, close it and make another."""

    def __init__(
        self,
        warehouse: Warehouse,
        setup: Setup,
        clock: Clock,
        leader_id: str = "",
        revoked: Event | None = None,
    ) -> None:
        self.revoked = revoked or Event()
        self.warehouse = warehouse
        self.setup = setup
        self.config = setup.config
        self.clock = clock
        now = clock()
        self.state = state = stored_state(warehouse) or WatchState(leader_id, now, now, now)
        state.leader_id, state.lag_limit_s = leader_id, self.config.lag_limit.total_seconds()
        self.saved_at: datetime | None = None
        self.changed_runs = ChangedRuns(warehouse, state.stored_after)
        self.schedules = list(schedules(self.config, state.since, state.watermark))
        self.incidents = IncidentTracker(warehouse, now)
        self.resumed = [row.run_id for row in records.read(warehouse, RunId, "watch_running")]
        self.dead_letters = DeadLetterQueue(warehouse)
        self.dead_letter_groups: dict[str, DeadLetterGroup] = {}
        self.outbox = Outbox(warehouse, setup.destinations, self.dead_letters, clock)
        self.monitor = RunMonitor(warehouse, setup)
        self.events_stored = False  # by this process, since the last check began
        self.rest_until = now

    def has_work(self) -> bool:
        """Whether a check could find anything. This costs no query."""
        resting = self.incidents.now <= self.clock() < self.rest_until
        return self.events_stored or not resting

    def check(self) -> None:
        """Run the loop once. Writes can be repeated and the checkpoint is last, so a crash loses nothing."""
        self.events_stored = False
        self.incidents.now = now = self.clock()
        # Before moving on, or an outage that has just ended would go unreported.
        system_incidents.note_lag(self.incidents, self.state.watermark, self.config)
        self._announce()
        changed, watermark = self.changed_runs.poll()
        watermark = max(self.state.watermark, watermark or self.state.watermark)
        retries = self.dead_letters.retries() if self.changed_runs.has_retries else {}
        retried = {message.run_id for message in retries.values() if message.destination == WATCH}
        run_ids = list(dict.fromkeys((*changed, *self.resumed, *retried, *self.monitor.due(now, watermark))))
        overdue = list(filter(None, (schedule.overdue(watermark) for schedule in self.schedules)))
        if run_ids or overdue:
            context = CheckContext(now, watermark, self.state.since, gateway_outages(self.warehouse))
            self.incidents.refresh()
            ancestors = self._process_all(run_ids, context, retried)
            self._process_all(sorted(ancestors), context)
            self._report_missed(overdue, context)
        self._send_again(retries.values())
        self.dead_letters.commit_retries(retries)
        self.changed_runs.commit()
        self.resumed = []
        moved = watermark - self.state.watermark > SAVE_EVERY / 2
        self.state.watermark = watermark
        if changed:
            self.state.last_stored_at = datetime.fromtimestamp(self.changed_runs.polled[-1] / 1e6, UTC)
        self._update_system_incidents()
        self._announce()
        if run_ids or overdue or moved or not self.saved_at or abs(now - self.saved_at) >= SAVE_EVERY:
            self._save_checkpoint(now)
        self.rest_until = now if changed or retries else min(self._deadlines(now))

    def close(self) -> None:
        self.outbox.close()

    def _process_all(
        self, run_ids: Sequence[str], context: CheckContext, retried: Collection[str] = ()
    ) -> set[str]:
        """Returns the ancestors whose balances these runs are part of. A run that fails is a dead letter."""
        ancestors: set[str] = set()
        for start in range(0, len(run_ids), RUNS_AT_ONCE):
            batch = run_ids[start : start + RUNS_AT_ONCE]

            def attempt(some: slice, batch: Sequence[str] = batch) -> None:
                ancestors.update(self._process(batch[some], context))

            for index, error in isolate(len(batch), attempt, self._check_store):
                self._dead_letter(batch[index], error, batch[index] in retried)
        return ancestors

    def _process(self, run_ids: Sequence[str], context: CheckContext) -> set[str]:
        """If it raises, the incidents are left as they were last saved."""
        self._stop_if_revoked()
        try:
            effects = self.monitor.process(run_ids, context, self.incidents)
            self._stop_if_revoked()
            self.outbox.put(effects.notices)
            self._announce()
            self.dead_letters.remove_runs(effects.former_dead_letters)
            records.write(self.warehouse, "watched_runs", effects.watched)
        except BaseException as error:
            if blames_an_item(error):
                self.incidents = IncidentTracker(self.warehouse, context.now)
                self.incidents.refresh()
            raise
        self.monitor.reschedule(run_ids, effects.rechecks)
        return effects.ancestors

    def _check_store(self) -> None:
        """Raises if a failure may be no run's fault."""
        self._stop_if_revoked()
        self.warehouse.check_writes(_TABLES)

    def _dead_letter(self, run_id: str, error: BaseException, retried: bool = False) -> None:
        """Make the run a dead letter: once, however often its events or a restart bring it up."""
        watched = self.monitor.watched([run_id])[run_id]
        if retried or watched.note != UNJUDGED:
            log.warning("run %r cannot be judged, and is now a dead letter", run_id, exc_info=error)
            self.dead_letters.add(OutboxMessage(run_id, WATCH), cause_of(error))
            records.write(self.warehouse, "watched_runs", [msgspec.structs.replace(watched, note=UNJUDGED)])
        self.monitor.reschedule([run_id], {})

    def _send_again(self, messages: Iterable[OutboxMessage]) -> None:
        known = []
        for message in messages:
            if message.destination in self.outbox.workers:
                known.append(message)
            elif message.destination != WATCH:
                self.dead_letters.add(message, "it is no longer in runmeter.toml")
        self.outbox.put(known)

    def _deadlines(self, now: datetime) -> Iterator[datetime]:
        yield now + (REST_ALONE if self.warehouse.embedded else REST_SHARED)
        yield from (schedule.deadline for schedule in self.schedules)
        yield from (time for time, _ in announcement_times(self.incidents))
        for recheck in self.monitor.rechecks.values():
            yield from filter(None, (recheck.by_watermark, recheck.by_clock))

    def _report_missed(self, overdue: Sequence[tuple[datetime, Finding]], context: CheckContext) -> None:
        starts: dict[Job, datetime] = {}
        for state in job_state.fetch(self.warehouse, (finding.ref.job for _, finding in overdue)):
            for expected in expected_as(state.job):
                starts[expected] = max(state.last_start, starts.get(expected, state.last_start))
        for due, finding in overdue:
            if (start := starts.get(finding.ref.job)) and start >= finding.ref.began:
                continue
            if any(outage.since <= due <= outage.until for outage in context.outages):
                self.incidents.report_unconfirmed(finding)
            else:
                self.incidents.report(finding)

    def _update_system_incidents(self) -> None:
        before, self.dead_letter_groups = self.dead_letter_groups, self.dead_letters.groups()
        if self.dead_letter_groups != before:  # which a dismissal may explain
            self.incidents.refresh()
        system_incidents.note_lag(self.incidents, self.state.watermark, self.config)
        system_incidents.note_deliveries(self.incidents, self.outbox.workers, self.dead_letter_groups)

    def _announce(self) -> None:
        """Queue the alerts that are due, and save the incidents."""
        if next(to_announce(self.incidents), None):
            self.incidents.refresh()
        due = sorted(to_announce(self.incidents), key=lambda incident: incident.last_at)
        self._stop_if_revoked()
        for index, error in isolate(len(due), lambda some: self._alert(due[some]), self._check_store):
            self._dead_letter(due[index].run_id or "", error)
        for incident in due:
            incident.announced = True
            self.incidents.changed.add(incident)
        self.incidents.save()

    def _alert(self, incidents: Sequence[Incident]) -> None:
        messages = []
        for incident in incidents:
            body = msgspec.json.encode(alert_for(incident, self.setup.url)).decode()
            for name in self.setup.recipients(incident):
                messages.append(OutboxMessage(incident.run_id or "", name, body))
        self.outbox.put(messages)

    def _stop_if_revoked(self) -> None:
        if self.revoked.is_set():
            raise LeadershipLost

    def _save_checkpoint(self, now: datetime) -> None:
        self._stop_if_revoked()
        self.state.stored_after = self.changed_runs.after
        self.state.saved_at = self.saved_at = now
        records.write(self.warehouse, "watch_state", [self.state])
