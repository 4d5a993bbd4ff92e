"""Examine runs that changed or fell due, and act on what is new about them."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.maintenance.record_copies import BLANK
from runmeter_warehouse.uptime import Interval
from runmeter_watch.delivery.notices import Bodies, Notice, intervals_passed, notices_due
from runmeter_watch.delivery.queues import Entry
from runmeter_watch.incidents import job_state
from runmeter_watch.incidents.findings import Finding
from runmeter_watch.incidents.tracker import Incidents
from runmeter_watch.rules.evaluator import Evaluation, RuleEvaluator, open_verdict
from runmeter_watch.rules.schedules import expected_as
from runmeter_watch.runs import Run, fetch_meters, fetch_runs
from runmeter_watch.setup import Setup
from runmeter_watch.trees import Trees

UNJUDGED = "runmeter could not judge this run, and set it aside as a dead letter"


class Moment(NamedTuple):
    now: datetime
    through: datetime  # everything received before this is stored
    since: datetime  # when the watch first ran
    outages: list[Interval]  # of the gateways


class Seen(msgspec.Struct, gc=False):
    run_id: str
    status: str | None = None
    findings: list[str] = []  # their keys
    note: str | None = None


class Wait(NamedTuple):
    """When a running run is to be examined again, even if nothing arrives."""

    examined_at: datetime
    by_progress: datetime
    by_clock: datetime | None


class Examination(NamedTuple):
    seen: list[Seen]  # to store in `watched_runs`, once the incidents are saved
    notices: list[Entry]
    waits: dict[str, Wait]
    above: set[str]  # other runs, whose balances these runs are part of
    released: list[str]  # those that had been set aside


class RunMonitor:
    def __init__(self, warehouse: Warehouse, setup: Setup) -> None:
        self.warehouse = warehouse
        self.config = setup.config
        self.url = setup.url
        self.judge = RuleEvaluator(warehouse, setup.config)
        self.waits: dict[str, Wait] = {}

    def due(self, now: datetime, through: datetime) -> list[str]:
        return [
            run_id
            for run_id, wait in self.waits.items()
            if wait.by_progress < through or (wait.by_clock and wait.by_clock <= now)
        ]

    def examine(self, run_ids: Sequence[str], moment: Moment, incidents: Incidents) -> Examination:
        """Changes `incidents`, and saves none of them. All else that it does can be repeated."""
        before = self.seen(run_ids)
        verdicts, trees = self._verdicts(before, moment)
        after = [
            Seen(run.run_id, run.status, [found.key for found in one.findings], "; ".join(one.notes) or None)
            for one in verdicts
            if (run := one.run)
        ]
        job_state.remember(self.warehouse, verdicts)
        self._update_incidents(incidents, verdicts, before, moment)
        notices = self._notices(verdicts, before, trees, moment.now)
        waits = {one.run.run_id: self._wait(one, moment) for one in verdicts if one.run.status == "running"}
        above = {
            run.run_id
            for one in verdicts
            for run in trees.ancestors(one.run)
            if any(balance.spans_jobs for balance in self.config.jobs[run.job].balances)
        }
        changes = [one for one in after if one != before[one.run_id]]
        released = [run_id for run_id, one in before.items() if one.note == UNJUDGED]
        return Examination(changes, notices, waits, above - before.keys(), released)

    def seen(self, run_ids: Sequence[str]) -> dict[str, Seen]:
        stored = records.look_up(self.warehouse, Seen, "watch_seen", run_ids)
        return {run_id: Seen(run_id) for run_id in run_ids} | {one.run_id: one for one in stored}

    def wait_for(self, run_ids: Iterable[str], waits: dict[str, Wait]) -> None:
        """These runs are dealt with. Only those in `waits` fall due again."""
        for run_id in run_ids:
            self.waits.pop(run_id, None)
        self.waits |= waits

    def _verdicts(self, before: dict[str, Seen], moment: Moment) -> tuple[list[Evaluation], Trees]:
        runs = sorted(fetch_runs(self.warehouse, before), key=lambda run: run.ended)
        trees = Trees(self.warehouse, runs)
        meters = fetch_meters(self.warehouse, before)
        verdicts = [
            open_verdict(
                run,
                self.config,
                trees,
                meters[run.run_id],
                self._is_history(run, before[run.run_id], moment),
                moment.now,
            )
            for run in runs
        ]
        self.judge.judge(verdicts, trees, moment.through)
        for verdict in verdicts:
            run, seen = verdict.run, before[verdict.run.run_id]
            if run.message == BLANK and run.status == seen.status == "failure":
                # It is the same failure, though its message has been erased since.
                for found, key in zip(verdict.findings, seen.findings, strict=False):
                    found.key = key
        return verdicts, trees

    def _is_history(self, run: Run, before: Seen, moment: Moment) -> bool:
        """What a job itself reports is news however late it comes, and so is what waited out an outage."""
        limit = self.config.history_after
        if moment.since - run.received_at > limit:  # a new store is reading an old topic
            return True
        # An ending that alerted nobody at the time stays quiet when a rebuild brings it up.
        was_quiet = run.status == before.status and not before.findings
        if (
            was_quiet
            and run.status in ("failure", "stopped", "lost")
            and moment.now - run.received_at > limit
        ):
            return True
        ended = run.ended
        ends = (outage.until for outage in moment.outages if outage.since <= ended <= outage.until)
        return run.imported and max(run.received_at, moment.since) - next(ends, ended) > limit

    def _update_incidents(
        self, incidents: Incidents, verdicts: Sequence[Evaluation], before: dict[str, Seen], moment: Moment
    ) -> None:
        for verdict in verdicts:
            reported = set(before[verdict.run.run_id].findings)
            for found in verdict.findings:
                if found.key in reported:
                    incidents.restate(found)
                elif _outage_may_explain(found, verdict.run, moment.outages):
                    incidents.report_unconfirmed(found)
                else:
                    incidents.report(found)
            if outdated := reported - {found.key for found in verdict.findings}:
                incidents.withdraw(verdict.run.run_id, outdated, quietly=bool(verdict.findings))
        if not incidents.open:
            return
        troubled = [one.attempt for one in verdicts if one.findings]
        successes = [one.attempt for one in verdicts if one.run.status == "success"]
        for success in (*successes, *job_state.latest_successes(self.warehouse, troubled)):
            incidents.note_success(success)
        incidents.renew()
        for verdict in verdicts:
            for expected in expected_as(verdict.attempt.job):
                incidents.note_start(expected, verdict.attempt.began)

    def _notices(
        self, verdicts: Sequence[Evaluation], before: dict[str, Seen], trees: Trees, now: datetime
    ) -> list[Entry]:
        subscriptions = self.config.subscriptions
        notices: list[Notice] = []
        for verdict in verdicts:
            run_id = verdict.run.run_id
            examined_at = self.waits[run_id].examined_at if run_id in self.waits else None
            notices += notices_due(subscriptions, verdict, before[run_id].status, examined_at, now)
        bodies = Bodies(self.warehouse, subscriptions, notices, trees, self.url)
        return [
            Entry(one.verdict.run.run_id, f"subscriptions.{one.subscription}", bodies.body(one, now))
            for one in notices
        ]

    def _wait(self, verdict: Evaluation, moment: Moment) -> Wait:
        run, limit = verdict.run, verdict.rules.time_limit
        deadlines = [run.silent_after]
        if limit and run.began + limit >= moment.through:
            deadlines.append(run.began + limit)
        intervals = [
            run.received_at + one.every * (intervals_passed(run, one.every, moment.now) + 1)
            for one in self.config.subscriptions.values()
            if one.every and one.wants(run.job) and not verdict.historical
        ]
        return Wait(moment.now, min(deadlines), min(intervals, default=None))


def _outage_may_explain(found: Finding, run: Run, outages: Sequence[Interval]) -> bool:
    """A job that ended while no gateway was up keeps its last events until its host next sends any."""
    if found.kind != "lost" or not run.heartbeat_s:
        return False
    unheard_since = run.silent_after - timedelta(seconds=3 * run.heartbeat_s + 30)
    next_beat = unheard_since + timedelta(seconds=run.heartbeat_s)
    return any(outage.since <= next_beat and unheard_since < outage.until for outage in outages)
