"""`runmeter.toml`: what to expect of jobs, whom to tell, and where to pass runs on."""

import tomllib
from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from typing import Annotated, Any

from cronsim import CronSim, CronSimError
from dateutil.tz import tzlocal

from runmeter_common.settings import SettingError, Settings
from runmeter_schemas import topics
from runmeter_watch.config_parser import (
    duration,
    flag,
    list_of,
    matching,
    named_tables,
    one_of,
    read_table,
    table_of,
    text,
    zone,
)
from runmeter_watch.incidents.findings import KINDS
from runmeter_watch.rules.balances import Balance, read_balance
from runmeter_watch.runs import Job, fits

DESTINATIONS = ("kafka", "database", "file", "webhook", "function")
DEFAULT_SUBSCRIPTION = "runs"


def _cron(value: Any) -> str:
    try:
        if len(text(value).split()) == 5:
            next(CronSim(value, datetime.now(UTC)))
            return str(value)
        problem = "it needs five fields"
    except (CronSimError, ValueError, StopIteration) as error:
        problem = str(error).lower() or "it never comes"
    raise ValueError(f'must be a cron schedule, such as "30 2 * * 1-5" ({problem})')


def _percentage(value: Any) -> float:
    return float(matching(r"\d{1,2}(\.\d+)? ?%", 'a percentage, such as "0.5%"')(value).rstrip(" %")) / 100


def _topic(value: Any) -> str:
    name = matching(r"[A-Za-z0-9._-]{1,249}", "a topic's name: letters, digits, dots, - and _")(value)
    if name in (topics.EVENTS, topics.REFUSED) or name.startswith(topics.RAW_PREFIX):
        raise ValueError(f"must be a topic that runmeter does not read, such as {topics.RUNS}")
    return name


@dataclass(frozen=True)
class JobRules:
    name: Annotated[str, text]
    project: Annotated[str, text] = "*"
    context: Annotated[str, text] = "*"
    schedule: Annotated[str | None, _cron] = None
    timezone: Annotated[tzinfo | None, zone] = None
    grace: Annotated[timedelta, duration] = timedelta(minutes=15)
    time_limit: Annotated[timedelta | None, duration] = None
    balances: Annotated[tuple[Balance, ...], list_of(read_balance)] = ()
    tolerance: Annotated[float, _percentage] = 0
    alerting_bands: Annotated[tuple[str, ...], list_of(text)] = (
        "alert",
        "bad",
        "critical",
        "error",
        "poor",
        "red",
    )
    anomalies: Annotated[bool, flag] = True
    alert_on_stopped: Annotated[bool | None, flag] = None  # unless a person stopped it at a terminal
    match_parameters: Annotated[tuple[str, ...], list_of(text)] = ("*",)
    mute: Annotated[bool, flag] = False

    def __post_init__(self) -> None:
        named = (self.name, *(part for part in (self.project, self.context) if part != "*"))
        if self.schedule and any("*" in part for part in named):
            raise ValueError("has a schedule, so it must name one job, with no *")

    def covers(self, job: Job) -> bool:
        return (
            fits(job.name, self.name) and fits(job.project, self.project) and fits(job.context, self.context)
        )


class JobEntries:
    """The `[[jobs]]` entries. Where several cover a job, the later one wins, key by key."""

    def __init__(self, tables: Any) -> None:
        if not isinstance(tables, list):
            raise ValueError("must be tables, each headed [[jobs]] and with a name")
        self.entries: list[JobRules] = []
        self.given = [tuple(table) if isinstance(table, dict) else () for table in tables]
        self.positions: dict[str, list[int]] = defaultdict(list)  # by name; "*" holds all the patterns
        self.rules: dict[Job, JobRules] = {}
        for position, table in enumerate(tables):
            name = table.get("name") if isinstance(table, dict) else None
            entry = read_table(JobRules, table, f"jobs[{name if isinstance(name, str) else position + 1!r}]")
            self.entries.append(entry)
            self.positions["*" if "*" in entry.name else entry.name].append(position)

    def __getitem__(self, job: Job) -> JobRules:
        if job not in self.rules:
            values: dict[str, Any] = {}
            for position in sorted({*self.positions["*"], *self.positions.get(job.name or "", ())}):
                if (entry := self.entries[position]).covers(job):
                    values |= {key: getattr(entry, key) for key in self.given[position]}
            values |= {"name": "", "project": "*", "context": "*"}
            self.rules[job] = JobRules(**values)
        return self.rules[job]


@dataclass(frozen=True, kw_only=True)
class Audience:
    enabled: Annotated[bool, flag] = True
    jobs: Annotated[tuple[str, ...], list_of(text)] = ("*",)
    projects: Annotated[tuple[str, ...], list_of(text)] = ("*",)

    def wants(self, job: Job) -> bool:
        return any(fits(job.name, name) for name in self.jobs) and any(
            fits(job.project, project) for project in self.projects
        )


@dataclass(frozen=True, kw_only=True)
class Notify(Audience):
    url: Annotated[str, text] = field(repr=False)
    kinds: Annotated[tuple[str, ...], list_of(one_of(KINDS))] = KINDS


@dataclass(frozen=True, kw_only=True)
class Subscription(Audience):
    at: Annotated[tuple[str, ...], list_of(one_of(("start", "end")))] = ("start", "end")
    every: Annotated[timedelta | None, duration] = None
    steps: Annotated[bool, flag] = False
    history: Annotated[bool | None, flag] = None
    kafka: Annotated[str | None, _topic] = None
    database: Annotated[str | None, text] = field(default=None, repr=False)
    table: Annotated[str, matching(r"([^.]+\.)?[^.]+", "a table's name, or schema.table")] = "runmeter_runs"
    file: Annotated[str | None, text] = None
    webhook: Annotated[str | None, text] = field(default=None, repr=False)
    headers: Annotated[dict[str, str], table_of(text)] = field(default_factory=dict, repr=False)
    function: Annotated[str | None, matching(r".+:\w+", '"module:function" or "file.py:function"')] = None

    def __post_init__(self) -> None:
        if self.enabled and sum(getattr(self, key) is not None for key in DESTINATIONS) != 1:
            raise ValueError(f"must have exactly one of {', '.join(DESTINATIONS)}")

    @property
    def takes_history(self) -> bool:
        """By default, old runs are recorded but set nothing off."""
        return not (self.webhook or self.function) if self.history is None else self.history


@dataclass(frozen=True)
class Config:
    url: Annotated[str | None, matching(r"https?://[^\s@]+", "the dashboard's address, from http")] = None
    timezone: Annotated[tzinfo, zone] = field(default_factory=tzlocal)
    lag_limit: Annotated[timedelta, duration] = timedelta(minutes=5)
    history_after: Annotated[timedelta, duration] = timedelta(hours=24)
    jobs: Annotated[JobEntries, JobEntries] = field(default_factory=lambda: JobEntries([]))
    notify: Annotated[dict[str, Notify], named_tables(Notify, "notify")] = field(default_factory=dict)
    subscriptions: Annotated[dict[str, Subscription], named_tables(Subscription, "subscriptions")] = field(
        default_factory=dict
    )

    def zone_of(self, job: Job) -> tzinfo:
        return self.jobs[job].timezone or self.timezone

    def time_text(self, time: datetime, job: Job | None = None) -> str:
        return time.astimezone(self.zone_of(job) if job else self.timezone).strftime("%Y-%m-%d %H:%M %Z")


def config_path(settings: Settings) -> Path:
    return settings.home / "runmeter.toml"


def load_config(settings: Settings) -> Config:
    """Leaves out what is not enabled. Raises SettingError."""
    path = config_path(settings)
    try:
        config = read_table(Config, tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}, "")
    except (OSError, ValueError) as error:
        raise SettingError(f"{path}: {error}") from None
    subscriptions = dict(config.subscriptions)
    if settings.kafka:
        everything = Subscription(kafka=topics.RUNS, every=timedelta(minutes=1))
        subscriptions.setdefault(DEFAULT_SUBSCRIPTION, everything)
    return replace(
        config,
        notify={name: one for name, one in config.notify.items() if one.enabled},
        subscriptions={name: one for name, one in subscriptions.items() if one.enabled},
    )
