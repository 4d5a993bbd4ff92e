"""Evaluate a batch of runs, and turn what is new about them into incidents and notices."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_warehouse.maintenance.record_copies import BLANK
from runmeter_warehouse.uptime import Interval
from runmeter_watch.delivery.notices import Notice, fetch_steps, intervals_passed, notices_due, render
from runmeter_watch.findings import Finding
from runmeter_watch.incidents import job_state
from runmeter_watch.incidents.tracker import IncidentTracker
from runmeter_watch.queues import OutboxMessage
from runmeter_watch.rules.evaluator import Evaluation, RuleEvaluator
from runmeter_watch.rules.schedules import expected_as
from runmeter_watch.runs import RunFacts, fetch_meters, fetch_runs
from runmeter_watch.setup import Setup
from runmeter_watch.trees import RunTrees

# The stored note by which a run is known to be a dead letter.
UNJUDGED = "runmeter could not judge this run, and set it aside as a dead letter"


class CheckContext(NamedTuple):
    now: datetime
    watermark: datetime  # everything received before this is stored
    since: datetime  # when the watch first ran
    outages: list[Interval]  # of the gateways


class WatchedRun(msgspec.Struct, gc=False):
    """A row of `watched_runs`: what has been reported of a run."""

    run_id: str
    status: str | None = None
    findings: list[str] = []  # their keys
    note: str | None = None


Watched = dict[str, WatchedRun]  # by run


class Recheck(NamedTuple):
    """When a running run is to be evaluated again, even if nothing arrives."""

    checked_at: datetime
    by_watermark: datetime
    by_clock: datetime | None


class BatchEffects(NamedTuple):
    """What is left for the caller to store and do."""

    watched: list[WatchedRun]  # to store once the incidents are saved
    notices: list[OutboxMessage]
    rechecks: dict[str, Recheck]
    ancestors: set[str]  # other runs, whose balances these runs are part of
    former_dead_letters: list[str]


class RunMonitor:
    def __init__(self, warehouse: Warehouse, setup: Setup) -> None:
        self.warehouse = warehouse
        self.config = setup.config
        self.url = setup.url
        self.evaluator = RuleEvaluator(warehouse, setup.config)
        self.rechecks: dict[str, Recheck] = {}

    def due(self, now: datetime, watermark: datetime) -> list[str]:
        return [
            run_id
            for run_id, recheck in self.rechecks.items()
            if recheck.by_watermark < watermark or (recheck.by_clock and recheck.by_clock <= now)
        ]

    def process(
        self, run_ids: Sequence[str], context: CheckContext, incidents: IncidentTracker
    ) -> BatchEffects:
        """Changes `incidents`, and saves none of them. All else that it does can be repeated."""
        before = self.watched(run_ids)
        evaluations, trees = self._evaluate(before, context)
        job_state.save(self.warehouse, evaluations)
        self._update_incidents(incidents, evaluations, before, context)
        effects = BatchEffects(
            watched=[],
            notices=self._notices(evaluations, before, trees, context.now),
            rechecks={},
            ancestors=set(),
            former_dead_letters=[run_id for run_id in before if before[run_id].note == UNJUDGED],
        )
        for evaluation in evaluations:
            run, keys = evaluation.run, [finding.key for finding in evaluation.findings]
            watched = WatchedRun(run.run_id, run.status, keys, "; ".join(evaluation.notes) or None)
            if watched != before[run.run_id]:
                effects.watched.append(watched)
            if run.status == "running":
                effects.rechecks[run.run_id] = self._recheck(evaluation, context)
            for ancestor in trees.ancestors(run):
                balances = self.config.jobs[ancestor.job].balances
                if ancestor.run_id not in before and any(balance.spans_jobs for balance in balances):
                    effects.ancestors.add(ancestor.run_id)
        return effects

    def watched(self, run_ids: Sequence[str]) -> Watched:
        stored = records.look_up(self.warehouse, WatchedRun, "watch_seen", run_ids)
        return {run_id: WatchedRun(run_id) for run_id in run_ids} | {row.run_id: row for row in stored}

    def reschedule(self, run_ids: Iterable[str], rechecks: dict[str, Recheck]) -> None:
        """Of these runs, only those in `rechecks` fall due again."""
        for run_id in run_ids:
            self.rechecks.pop(run_id, None)
        self.rechecks |= rechecks

    def _evaluate(self, before: Watched, context: CheckContext) -> tuple[list[Evaluation], RunTrees]:
        runs = sorted(fetch_runs(self.warehouse, before), key=lambda run: run.ended)
        trees = RunTrees(self.warehouse, runs)
        meters = fetch_meters(self.warehouse, before)
        evaluations = []
        for run in runs:
            historical = self._is_history(run, before[run.run_id], context)
            evaluations.append(self.evaluator.begin(run, trees, meters[run.run_id], historical, context.now))
        self.evaluator.evaluate(evaluations, trees, context.watermark)
        for evaluation in evaluations:
            run, watched = evaluation.run, before[evaluation.run.run_id]
            if run.message == BLANK and run.status == watched.status == "failure":
                # It is the same failure, though its message has been erased since.
                for finding, key in zip(evaluation.findings, watched.findings, strict=False):
                    finding.key = key
        return evaluations, trees

    def _is_history(self, run: RunFacts, before: WatchedRun, context: CheckContext) -> bool:
        """Whether it is too old to alert. What a job itself reports, or what waited out an outage, is not."""
        limit = self.config.history_after
        if context.since - run.received_at > limit:  # a new store is reading an old topic
            return True
        # An ending that alerted nobody at the time stays quiet when a rebuild brings it up.
        was_quiet = run.status == before.status and not before.findings
        ended_badly = run.status in ("failure", "stopped", "lost")
        if was_quiet and ended_badly and context.now - run.received_at > limit:
            return True
        ended = run.ended
        ends = (outage.until for outage in context.outages if outage.since <= ended <= outage.until)
        return run.imported and max(run.received_at, context.since) - next(ends, ended) > limit

    def _update_incidents(
        self,
        incidents: IncidentTracker,
        evaluations: Sequence[Evaluation],
        before: Watched,
        context: CheckContext,
    ) -> None:
        for evaluation in evaluations:
            reported = set(before[evaluation.run.run_id].findings)
            for finding in evaluation.findings:
                if finding.key in reported:
                    incidents.restate(finding)
                elif _outage_may_explain(finding, evaluation.run, context.outages):
                    incidents.report_unconfirmed(finding)
                else:
                    incidents.report(finding)
            if outdated := reported - {finding.key for finding in evaluation.findings}:
                incidents.withdraw(evaluation.run.run_id, outdated, quietly=bool(evaluation.findings))
        if not incidents.open:
            return
        failures = [evaluation.ref for evaluation in evaluations if evaluation.findings]
        successes = [evaluation.ref for evaluation in evaluations if evaluation.run.status == "success"]
        for success in (*successes, *job_state.latest_successes(self.warehouse, failures)):
            incidents.note_success(success)
        incidents.renew()
        for evaluation in evaluations:
            for expected in expected_as(evaluation.ref.job):
                incidents.note_start(expected, evaluation.ref.began)

    def _notices(
        self, evaluations: Sequence[Evaluation], before: Watched, trees: RunTrees, now: datetime
    ) -> list[OutboxMessage]:
        subscriptions = self.config.subscriptions
        notices: list[Notice] = []
        for evaluation in evaluations:
            run_id = evaluation.run.run_id
            checked_at = self.rechecks[run_id].checked_at if run_id in self.rechecks else None
            notices += notices_due(subscriptions, evaluation, before[run_id].status, checked_at, now)
        steps = fetch_steps(self.warehouse, notices)
        return [render(notice, steps, trees, self.url, now) for notice in notices]

    def _recheck(self, evaluation: Evaluation, context: CheckContext) -> Recheck:
        run, limit = evaluation.run, evaluation.rules.time_limit
        deadlines = [run.silent_after]
        if limit and run.began + limit >= context.watermark:
            deadlines.append(run.began + limit)
        intervals = [
            run.received_at + every * (intervals_passed(run, every, context.now) + 1)
            for subscription in self.config.subscriptions.values()
            if (every := subscription.every) and subscription.wants(run.job) and not evaluation.historical
        ]
        return Recheck(context.now, min(deadlines), min(intervals, default=None))


def _outage_may_explain(finding: Finding, run: RunFacts, outages: Sequence[Interval]) -> bool:
    """A job that ended while no gateway was up keeps its last events until its host next sends any."""
    if finding.kind != "lost" or not run.heartbeat_s:
        return False
    unheard_since = run.silent_after - timedelta(seconds=3 * run.heartbeat_s + 30)
    next_beat = unheard_since + timedelta(seconds=run.heartbeat_s)
    return any(outage.since <= next_beat and unheard_since < outage.until for outage in outages)
