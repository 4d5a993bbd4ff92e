"""Keep the measures of successful runs, and compare new runs with them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta, tzinfo

import msgspec

from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse
from runmeter_watch.rules import baseline
from runmeter_watch.rules.baseline import DAYS, DURATION, Expectation, Presence, Range
from runmeter_watch.runs import MeterTotal, RunFacts, job_id

MAX_METERS = 200
# Runs further from today are no baseline. Each quarter is a partition, and one insert may touch only 100.
SAMPLED = timedelta(days=365)

Expectations = dict[str, Expectation]  # by measure


class Sample(msgspec.Struct, gc=False):
    job_id: str
    hour: int
    run_id: str
    at: datetime
    measures: dict[str, float]


class HourlyRange(msgspec.Struct, gc=False):
    """A job's least and greatest measures in an hour, in which its inputs may differ greatly in size."""

    job_id: str
    hour: int
    low: dict[str, float]
    high: dict[str, float]
    in_every_run: set[str]


def sample_of(run: RunFacts, meters: Sequence[MeterTotal], zone: tzinfo) -> Sample:
    measures: dict[str, float] = {meter.path: meter.count for meter in meters[:MAX_METERS]}
    if run.duration_ms is not None:
        measures[DURATION] = run.duration_ms
    hour = int(run.began.astimezone(zone).replace(tzinfo=UTC).timestamp()) // 3600
    return Sample(job_id(run.job), hour, run.run_id, run.began, measures)


class History:
    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse = warehouse
        # A frequent job's six weeks are read once an hour, not once a run.
        self.latest: dict[str, tuple[int, Expectations]] = {}

    def add(self, samples: Sequence[Sample]) -> None:
        records.write(self.warehouse, "job_samples", samples)
        for sample in samples:
            if sample.job_id in self.latest and sample.hour < self.latest[sample.job_id][0]:
                del self.latest[sample.job_id]

    def expectations(self, samples: Sequence[Sample]) -> dict[str, Expectations]:
        """By run, from earlier runs only. A measure with too little history is left out."""
        weekly = self._weekly({(sample.job_id, sample.hour) for sample in samples})
        expected = {sample.run_id: weekly[sample.job_id, sample.hour] for sample in samples}
        return expected | self._from_last_hour([sample for sample in samples if not expected[sample.run_id]])

    def _weekly(self, wanted: set[tuple[str, int]]) -> dict[tuple[str, int], Expectations]:
        known = {(job, self.latest[job][0]): self.latest[job][1] for job, _ in wanted if job in self.latest}
        if missing := sorted(wanted - known.keys()):
            span = [hour for _, hour in missing]
            first, last = min(span) - 24 * (DAYS + 1), max(span)
            hours: dict[str, dict[int, HourlyRange]] = defaultdict(dict)
            jobs = (job for job, _ in missing)
            for row in records.look_up(
                self.warehouse, HourlyRange, "watch_hourly_ranges", jobs, first=first, last=last
            ):
                hours[row.job_id][row.hour] = row
            for job, hour in missing:
                known[job, hour] = _expect(hours[job], hour)
                self.latest[job] = hour, known[job, hour]
        return known

    def _from_last_hour(self, samples: Sequence[Sample]) -> dict[str, Expectations]:
        if not samples:
            return {}
        span = [sample.hour for sample in samples]
        recent = defaultdict(list)
        jobs = (sample.job_id for sample in samples)
        for row in records.look_up(
            self.warehouse, Sample, "watch_latest_samples", jobs, first=min(span) - 1, last=max(span)
        ):
            recent[row.job_id].append(row)
        return {sample.run_id: _expect_from_recent(sample, recent[sample.job_id]) for sample in samples}


def _expect(hours: Mapping[int, HourlyRange], now: int) -> Expectations:
    days: dict[str, dict[int, Range]] = defaultdict(dict)
    by_date = defaultdict(list)
    for hour in hours:
        by_date[hour // 24].append(hour)
    for ago in range(1, DAYS + 1) if hours else ():
        then = now - 24 * ago
        # The hours on either side allow for a late start and for a change of the clocks.
        # A run at an unusual time, such as a rerun, is compared with that whole day.
        near = [hour for hour in (then - 1, then, then + 1) if hour in hours] or by_date[then // 24]
        for row in (hours[hour] for hour in near):
            for measure, low in row.low.items():
                least, greatest = days[measure].get(ago, (low, low))
                days[measure][ago] = min(least, low), max(greatest, row.high[measure])
    return _with_presence(
        {name: found for name, ranges in days.items() if (found := baseline.expect_from_days(name, ranges))},
        (
            Presence(hour // 24, row.in_every_run, row.low.keys())
            for hour, row in sorted(hours.items())
            if now - 24 * DAYS <= hour < now
        ),
    )


def _expect_from_recent(sample: Sample, recent: Sequence[Sample]) -> Expectations:
    if len(recent) <= baseline.MIN_RECENT_RUNS or sample.at <= recent[-1].at:
        return {}
    since = sample.at - timedelta(hours=1)
    earlier = [
        run.measures for run in recent if since <= run.at < sample.at and run.hour // 24 == sample.hour // 24
    ]
    names = dict.fromkeys((*sample.measures, *(earlier[-1] if earlier else ())))
    values = {name: [run[name] for run in earlier if name in run] for name in names}
    return _with_presence(
        {name: found for name, seen in values.items() if (found := baseline.expect_from_runs(name, seen))},
        (Presence(0, run.keys(), run.keys()) for run in reversed(earlier)),
    )


def _with_presence(expected: Expectations, history: Iterable[Presence]) -> Expectations:
    steady = baseline.in_every_run(list(history)) if expected else ()
    return {name: expected[name]._replace(in_every_run=name in steady) for name in expected}
