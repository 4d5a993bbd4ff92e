"""Decide what is wrong with each run of a batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from runmeter_common.text import duration_text
from runmeter_schemas.identity import content_id
from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_watch.config import Config, JobRules
from runmeter_watch.incidents.findings import (
    FAILURE_KINDS,
    QUALITY_KINDS,
    Attempt,
    Finding,
    finding,
    way_of_failing,
)
from runmeter_watch.incidents.parameters import parameters_of
from runmeter_watch.rules.baseline import DURATION
from runmeter_watch.rules.history import SAMPLED, Expectations, History, Sample, sample_of
from runmeter_watch.runs import Meter, Run, RunId, fetch_meters
from runmeter_watch.trees import Trees, names_above

LEARNING = "too little history to judge rows and duration"


@dataclass
class Evaluation:
    run: Run
    rules: JobRules
    attempt: Attempt
    meters: list[Meter]
    historical: bool  # it is old news, and alerts nobody
    parameters: str  # which work it did, for people
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what could not be judged

    def add(self, kind: str, summary: str, way: str = "") -> None:
        self.findings.append(finding(kind, self.attempt, summary, way, self.parameters))

    @property
    def kinds(self) -> set[str]:
        return {one.kind for one in self.findings}


def open_verdict(
    run: Run, config: Config, trees: Trees, meters: list[Meter], historical: bool, now: datetime
) -> Evaluation:
    line = [run, *trees.ancestors(run)]
    rules = config.jobs[run.job]
    parameters = parameters_of(run, rules.match_parameters)
    attempt = Attempt(
        run.job,
        run.began,
        min(run.ended, max(now, run.received_at)),  # or no run could follow one that ends years ahead
        run.run_id,
        names=frozenset(trees.names(run)),
        above=frozenset(name for one in line for name in names_above(one)),
        parent=run.parent_id or run.parent_alias,
        parameters=run.parameters and content_id(run.parameters)[:16],
        declared=content_id(parameters.declared)[:16] if parameters.declared else None,
        any_parameters=not rules.match_parameters,
        slot=parameters.slot,
        replay_of=run.replay_of,
    )
    return Evaluation(run, rules, attempt, meters, historical, parameters.text)


class RuleEvaluator:
    def __init__(self, warehouse: Warehouse, config: Config) -> None:
        self.warehouse = warehouse
        self.config = config
        self.history = History(warehouse)

    def judge(self, verdicts: Sequence[Evaluation], trees: Trees, through: datetime) -> None:
        """Fill in the verdicts. A run gets the most telling finding, not also those that follow from it."""
        current = [one for one in verdicts if not one.historical and not one.rules.mute]
        stopped = (one.run.run_id for one in current if one.run.status == "stopped")
        by_hand = {
            row.run_id for row in records.look_up(self.warehouse, RunId, "watch_terminal_stops", stopped)
        }
        for verdict in current:
            self._judge_ending(verdict, through, verdict.run.run_id in by_hand)
        green = [one for one in current if one.run.status == "success"]
        for verdict in green:
            if not verdict.run.complete:
                verdict.notes.append("counts were not judged, because events are missing")
        whole = [one for one in green if one.run.complete]
        self._judge_bands(whole)
        for verdict in whole:
            self._judge_balances(verdict, trees)
        self._judge_anomalies(verdicts, whole, through)
        for verdict in verdicts:
            if verdict.run.status == "success":
                kinds = (*FAILURE_KINDS, *QUALITY_KINDS) if verdict.run.complete else FAILURE_KINDS
                verdict.attempt.clears = tuple(kind for kind in kinds if kind not in verdict.kinds)

    def _judge_ending(self, verdict: Evaluation, through: datetime, by_hand: bool) -> None:
        run, limit, alert_on_stopped = verdict.run, verdict.rules.time_limit, verdict.rules.alert_on_stopped
        if run.status == "failure":
            message = run.message or ("no reason was given" if run.code is None else f"exit code {run.code}")
            verdict.add("failed", message, way_of_failing(message))
        elif run.status == "stopped" and (not by_hand if alert_on_stopped is None else alert_on_stopped):
            verdict.add("stopped", run.message or "stopped before its end")
        elif run.status == "lost":
            silence = "its heartbeats stopped" if run.heartbeat_s else "it has not ended, and has been silent"
            where = f" on {run.host}" if run.host else ""
            verdict.add("lost", f"{silence}{where} since {self.config.time_text(run.ended, run.job)}")
        elif limit:
            allowed = duration_text(limit.total_seconds() * 1000)
            if run.status == "running" and through - run.began > limit:
                verdict.add("overtime", f"ran past its time limit of {allowed}")
            elif timedelta(milliseconds=run.duration_ms or 0) > limit:
                verdict.add(
                    "overtime", f"took {duration_text(run.duration_ms)}, past its time limit of {allowed}"
                )

    def _judge_bands(self, verdicts: Sequence[Evaluation]) -> None:
        banded = {one.run.run_id: one for one in verdicts if any(meter.banded for meter in one.meters)}
        for run_id, meters in fetch_meters(self.warehouse, banded, "watch_bands").items():
            alerting = {name.casefold() for name in banded[run_id].rules.alerting_bands}
            if found := [meter for meter in meters if (meter.band or "").casefold() in alerting]:
                banded[run_id].add("band", "; ".join(map(_band_text, found)))

    def _judge_balances(self, verdict: Evaluation, trees: Trees) -> None:
        run, balances = verdict.run, verdict.rules.balances
        if not balances:
            return
        below = trees.descendants(run) if any(balance.spans_jobs for balance in balances) else []
        # A replay's reused steps have no meters.
        if any(one.replay_of or one.status == "running" or not one.complete for one in (run, *below)):
            verdict.notes.append("balances were not checked, because a run is a replay or is unfinished")
            return
        tree = [run, *(one for one in below if one.status == "success")]  # a retry would count twice
        meters = fetch_meters(self.warehouse, (one.run_id for one in tree[1:])) | {run.run_id: verdict.meters}
        outcomes = [balance.weigh(tree, meters, verdict.rules.tolerance) for balance in balances]
        verdict.notes += [outcome.text for outcome in outcomes if outcome.holds is None]
        broken = [outcome.text for outcome in outcomes if outcome.holds is False]
        # A job below that never succeeded is the cause, and has its own incident.
        if broken and {one.job for one in below} <= {one.job for one in tree}:
            verdict.add("balance", "; ".join(broken))

    def _judge_anomalies(
        self, verdicts: Sequence[Evaluation], whole: Sequence[Evaluation], through: datetime
    ) -> None:
        samples = {
            run.run_id: sample_of(run, one.meters, self.config.zone_of(run.job))
            for one in verdicts
            if (run := one.run).status == "success" and run.complete and run.name and not run.replay_of
            if abs(through - run.began) < SAMPLED
        }
        self.history.add(list(samples.values()))
        tested = [one for one in whole if one.rules.anomalies and one.run.run_id in samples]
        expected = self.history.expectations([samples[one.run.run_id] for one in tested])
        for verdict in tested:
            run_id = verdict.run.run_id
            if not expected[run_id]:
                verdict.notes.append(LEARNING)
            elif not verdict.findings and (
                odd := list(_oddities(verdict, samples[run_id], expected[run_id]))
            ):
                verdict.add("anomaly", "; ".join(odd[:3]) + (f"; and {len(odd) - 3} more" if odd[3:] else ""))


def _band_text(meter: Meter) -> str:
    share = f" ({meter.count / meter.reference:.1%} of {meter.reference:,})" if meter.reference else ""
    return f"{meter.path} is {meter.count:,}{share}, in the band “{meter.band}”"


def _oddities(verdict: Evaluation, sample: Sample, expected: Expectations) -> Iterator[str]:
    """A loop over no rows never makes its meter, so one that has vanished counts as zero."""
    present = {DURATION, *(meter.path for meter in verdict.meters)}
    vanished = {name: 0.0 for name, one in expected.items() if one.in_every_run and name not in present}
    for measure, value in (sample.measures | vanished).items():
        if measure in expected and not expected[measure].allows(value):
            text = duration_text if measure == DURATION else "{:,.0f}".format
            low, high = map(text, expected[measure].usual)
            usual = f"about {low}" if low == high else f"{low} to {high}"
            yield f"{'took' if measure == DURATION else f'{measure} is'} {text(value)}, usually {usual}"
