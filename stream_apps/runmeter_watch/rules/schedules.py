"""Notice scheduled runs that never started."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from cronsim import CronSim

from runmeter_watch.config import Config
from runmeter_watch.findings import Finding, RunRef, new_finding
from runmeter_watch.runs import Job

MAX_EARLY = timedelta(minutes=5)  # for hosts whose clocks are behind


class Schedule:
    def __init__(
        self, expected: Job, cron: str, config: Config, since: datetime, watermark: datetime
    ) -> None:
        self.expected = expected
        self.config = config
        self.grace = config.jobs[expected].grace
        after = max(since, watermark - self.grace)
        times = (time.astimezone(UTC) for time in CronSim(cron, after.astimezone(config.zone_of(expected))))
        # In the repeated hour of autumn, the first time offered may already have passed.
        self.times = (time for time in times if time > after)
        self.next = next(self.times)

    @property
    def deadline(self) -> datetime:
        return self.next + self.grace

    def overdue(self, watermark: datetime) -> tuple[datetime, Finding] | None:
        """Move on. Returns the last time whose grace has run out, and the finding if it was missed."""
        due = None
        while self.deadline <= watermark:
            due, self.next = self.next, next(self.times)
        if due is None:
            return None
        window = RunRef(self.expected, due - min(MAX_EARLY, (self.next - due) / 2), due + self.grace)
        summary = f"was due at {self.config.time_text(due, self.expected)}, and has not started"
        return due, new_finding("missed", window, summary)


def expected_as(job: Job) -> set[Job]:
    """The schedules that a run of this job meets: one may leave the project or the context open."""
    return {
        Job(project, job.name, context) for project in (job.project, None) for context in (job.context, None)
    }


def schedules(config: Config, since: datetime, watermark: datetime) -> Iterator[Schedule]:
    for entry in config.jobs.entries:
        project, context = (None if part == "*" else part for part in (entry.project, entry.context))
        expected = Job(project, entry.name, context)
        if entry.schedule and not config.jobs[expected].mute:
            yield Schedule(expected, entry.schedule, config, since, watermark)
