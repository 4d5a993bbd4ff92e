"""Apply the rules to a batch of runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from runmeter_common.formatting import duration_text
from runmeter_schemas.identity import content_id
from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_watch.config import Config, JobRules
from runmeter_watch.findings import FAILURE_KINDS, QUALITY_KINDS, Finding, RunRef, fingerprint_of, new_finding
from runmeter_watch.rules.balances import check_balance
from runmeter_watch.rules.baseline import DURATION
from runmeter_watch.rules.history import SAMPLED, Expectations, History, Sample, sample_of
from runmeter_watch.rules.parameters import parameters_of
from runmeter_watch.runs import MeterTotal, RunFacts, RunId, fetch_meters
from runmeter_watch.trees import RunTrees, ids_above

LEARNING = "too little history to judge rows and duration"


@dataclass
class Evaluation:
    """A run, and what the rules found wrong with it."""

    run: RunFacts
    rules: JobRules
    ref: RunRef
    meters: list[MeterTotal]
    historical: bool  # it is old news, and alerts nobody
    parameters: str  # which work it did, for people
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on the checks that were skipped

    def add(self, kind: str, summary: str, fingerprint: str = "") -> None:
        self.findings.append(new_finding(kind, self.ref, summary, fingerprint, self.parameters))


class RuleEvaluator:
    def __init__(self, warehouse: Warehouse, config: Config) -> None:
        self.warehouse = warehouse
        self.config = config
        self.history = History(warehouse)

    def begin(
        self, run: RunFacts, trees: RunTrees, meters: list[MeterTotal], historical: bool, now: datetime
    ) -> Evaluation:
        """An evaluation with no findings yet."""
        rules = self.config.jobs[run.job]
        parameters = parameters_of(run, rules.match_parameters)
        ref = RunRef(
            run.job,
            run.began,
            min(run.ended, max(now, run.received_at)),  # or no run could follow one that ends years ahead
            run.run_id,
            ids=frozenset(trees.ids(run)),
            ancestor_ids=frozenset(name for link in (run, *trees.ancestors(run)) for name in ids_above(link)),
            parent=run.parent_id or run.parent_alias,
            parameters_hash=run.parameters and content_id(run.parameters)[:16],
            declared_hash=content_id(parameters.declared)[:16] if parameters.declared else None,
            any_parameters=not rules.match_parameters,
            nominal_time=parameters.nominal_time,
            replay_of=run.replay_of,
        )
        return Evaluation(run, rules, ref, meters, historical, parameters.text)

    def evaluate(self, evaluations: Sequence[Evaluation], trees: RunTrees, watermark: datetime) -> None:
        """Fill in the findings. A run gets the most telling one, and not also those that follow from it."""
        current = [result for result in evaluations if not result.historical and not result.rules.mute]
        stopped = (result.run.run_id for result in current if result.run.status == "stopped")
        by_hand = records.look_up(self.warehouse, RunId, "watch_terminal_stops", stopped)
        stopped_by_hand = {row.run_id for row in by_hand}
        whole = []  # the successes that have all their events
        for result in current:
            self._check_ending(result, watermark, result.run.run_id in stopped_by_hand)
            if result.run.status == "success" and result.run.complete:
                whole.append(result)
            elif result.run.status == "success":
                result.notes.append("counts were not judged, because events are missing")
        self._check_bands(whole)
        for result in whole:
            self._check_balances(result, trees)
        self._check_anomalies(evaluations, whole, watermark)
        for result in evaluations:
            if result.run.status == "success":
                checked = (*FAILURE_KINDS, *QUALITY_KINDS) if result.run.complete else FAILURE_KINDS
                found = {finding.kind for finding in result.findings}
                result.ref.passed_checks = tuple(kind for kind in checked if kind not in found)

    def _check_ending(self, result: Evaluation, watermark: datetime, by_hand: bool) -> None:
        run, limit, alert_on_stopped = result.run, result.rules.time_limit, result.rules.alert_on_stopped
        if run.status == "failure":
            message = run.message or ("no reason was given" if run.code is None else f"exit code {run.code}")
            result.add("failed", message, fingerprint_of(message))
        elif run.status == "stopped" and (not by_hand if alert_on_stopped is None else alert_on_stopped):
            result.add("stopped", run.message or "stopped before its end")
        elif run.status == "lost":
            silence = "its heartbeats stopped" if run.heartbeat_s else "it has not ended, and has been silent"
            where = f" on {run.host}" if run.host else ""
            result.add("lost", f"{silence}{where} since {self.config.time_text(run.ended, run.job)}")
        elif limit:
            past = f"past its time limit of {duration_text(limit.total_seconds() * 1000)}"
            if run.status == "running" and watermark - run.began > limit:
                result.add("overtime", f"ran {past}")
            elif timedelta(milliseconds=run.duration_ms or 0) > limit:
                result.add("overtime", f"took {duration_text(run.duration_ms)}, {past}")

    def _check_bands(self, whole: Sequence[Evaluation]) -> None:
        banded = {
            result.run.run_id: result for result in whole if any(meter.banded for meter in result.meters)
        }
        for run_id, meters in fetch_meters(self.warehouse, banded, "watch_bands").items():
            alerting = {name.casefold() for name in banded[run_id].rules.alerting_bands}
            if found := [meter for meter in meters if (meter.band or "").casefold() in alerting]:
                banded[run_id].add("band", "; ".join(map(_band_text, found)))

    def _check_balances(self, result: Evaluation, trees: RunTrees) -> None:
        top, balances = result.run, result.rules.balances
        if not balances:
            return
        below = trees.descendants(top) if any(balance.spans_jobs for balance in balances) else []
        # A replay's reused steps have no meters.
        if any(run.replay_of or run.status == "running" or not run.complete for run in (top, *below)):
            result.notes.append("balances were not checked, because a run is a replay or is unfinished")
            return
        tree = [top, *(run for run in below if run.status == "success")]  # a retry would count twice
        meters = fetch_meters(self.warehouse, (run.run_id for run in tree[1:])) | {top.run_id: result.meters}
        outcomes = [check_balance(balance, tree, meters, result.rules.tolerance) for balance in balances]
        result.notes += [outcome.text for outcome in outcomes if outcome.holds is None]
        broken = [outcome.text for outcome in outcomes if outcome.holds is False]
        # A job below that never succeeded is the cause, and has its own incident.
        if broken and {run.job for run in below} <= {run.job for run in tree}:
            result.add("balance", "; ".join(broken))

    def _check_anomalies(
        self, evaluations: Sequence[Evaluation], whole: Sequence[Evaluation], watermark: datetime
    ) -> None:
        samples = {
            run.run_id: sample_of(run, result.meters, self.config.zone_of(run.job))
            for result in evaluations
            if (run := result.run).status == "success" and run.complete and run.name and not run.replay_of
            if abs(watermark - run.began) < SAMPLED
        }
        self.history.add(list(samples.values()))
        tested = [result for result in whole if result.rules.anomalies and result.run.run_id in samples]
        expected = self.history.expectations([samples[result.run.run_id] for result in tested])
        for result in tested:
            run_id = result.run.run_id
            if not expected[run_id]:
                result.notes.append(LEARNING)
            elif not result.findings and (odd := list(_anomalies(result, samples[run_id], expected[run_id]))):
                result.add("anomaly", "; ".join(odd[:3]) + (f"; and {len(odd) - 3} more" if odd[3:] else ""))


def _band_text(meter: MeterTotal) -> str:
    share = f" ({meter.count / meter.reference:.1%} of {meter.reference:,})" if meter.reference else ""
    return f"{meter.path} is {meter.count:,}{share}, in the band “{meter.band}”"


def _anomalies(result: Evaluation, sample: Sample, expected: Expectations) -> Iterator[str]:
    """Describe each. A loop over no rows never makes its meter, so one that has vanished counts as zero."""
    present = {DURATION, *(meter.path for meter in result.meters)}
    vanished = {name: 0.0 for name in expected if expected[name].in_every_run and name not in present}
    for measure, value in (sample.measures | vanished).items():
        if measure in expected and not expected[measure].allows(value):
            text = duration_text if measure == DURATION else "{:,.0f}".format
            low, high = map(text, expected[measure].usual)
            usual = f"about {low}" if low == high else f"{low} to {high}"
            yield f"{'took' if measure == DURATION else f'{measure} is'} {text(value)}, usually {usual}"
