"""`runmeter.toml`: what to expect of jobs, whom to tell, and where to pass runs on."""

import tomllib
from collections import defaultdict
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from dateutil.tz import tzlocal

from runmeter_common.settings import SettingError, Settings
from runmeter_schemas import topics
from runmeter_watch.config_values import (
    Balance,
    Cron,
    Duration,
    Flag,
    Many,
    Percentage,
    Text,
    Zone,
    chosen_from,
    convert_table,
    matching,
)
from runmeter_watch.findings import KINDS
from runmeter_watch.runs import Job, fits

A = TypeVar("A", bound="Audience")

DESTINATIONS = ("kafka", "database", "file", "webhook", "function")
_SUBSCRIPTIONS_WITH_KAFKA = {"runs": {"kafka": topics.RUNS, "every": "1m"}}
_READ_TOPICS = rf"({topics.EVENTS}|{topics.DEAD_LETTERS})\Z|{topics.RAW_PREFIX}".replace(".", r"\.")
_TOPIC = matching(
    rf"(?!{_READ_TOPICS})[A-Za-z0-9._-]{{1,249}}",
    f"a topic that runmeter does not read, such as {topics.RUNS}: letters, digits, dots, - and _",
)


class JobRules(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: Text
    project: Text = "*"
    context: Text = "*"
    schedule: Cron | None = None
    timezone: Zone | None = None
    grace: Duration = Duration("15m")
    time_limit: Duration | None = None
    balances: Many[Balance] = Many()
    tolerance: Percentage = Percentage("0%")
    alerting_bands: Many[Text] = Many(("alert", "bad", "critical", "error", "poor", "red"))
    anomalies: Flag = True
    alert_on_stopped: Flag | None = None  # None: unless a person stopped it at a terminal
    match_parameters: Many[Text] = Many(["*"])
    mute: Flag = False

    def __post_init__(self) -> None:
        named = (self.name, *(part for part in (self.project, self.context) if part != "*"))
        if self.schedule and any("*" in part for part in named):
            raise ValueError("has a schedule, so it must name one job, with no *")

    def covers(self, job: Job) -> bool:
        return all(map(fits, job, (self.project, self.name, self.context)))


class JobEntries:
    """The `[[jobs]]` entries. Indexing by a job merges those that cover it: the later wins, key by key."""

    def __init__(self, tables: Any) -> None:
        if not isinstance(tables, list):
            raise SettingError("jobs must be tables, each headed [[jobs]] and with a name")
        self.tables = tables
        self.entries: list[JobRules] = []
        self.positions: dict[str, list[int]] = defaultdict(list)  # by name; "*" holds all the patterns
        self.merged: dict[Job, JobRules] = {}
        for position, table in enumerate(tables):
            is_named = isinstance(table, dict) and isinstance(table.get("name"), str)
            entry = convert_table(table, JobRules, f"jobs[{table['name'] if is_named else position + 1!r}]")
            self.entries.append(entry)
            self.positions["*" if "*" in entry.name else entry.name].append(position)

    def __getitem__(self, job: Job) -> JobRules:
        if job not in self.merged:
            values: dict[str, Any] = {}
            for position in sorted({*self.positions["*"], *self.positions.get(job.name or "", ())}):
                if (entry := self.entries[position]).covers(job):
                    values |= {key: getattr(entry, key) for key in self.tables[position]}
            values |= {"name": "", "project": "*", "context": "*"}
            self.merged[job] = JobRules(**values)
        return self.merged[job]


class Audience(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    enabled: Flag = True
    jobs: Many[Text] = Many(["*"])
    projects: Many[Text] = Many(["*"])

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # URLs and headers may hold secrets

    def wants(self, job: Job) -> bool:
        return fits(job.name, *self.jobs) and fits(job.project, *self.projects)


class Notify(Audience, frozen=True, kw_only=True):
    url: Text
    kinds: Many[Annotated[str, chosen_from(KINDS)]] = Many(KINDS)


class Subscription(Audience, frozen=True, kw_only=True):
    at: Many[Annotated[str, chosen_from(("start", "end"))]] = Many(("start", "end"))
    every: Duration | None = None
    steps: Flag = False
    history: Flag | None = None
    kafka: Annotated[str, _TOPIC] | None = None
    database: Text | None = None
    table: Annotated[str, matching(r"([^.]+\.)?[^.]+", "a table's name, or schema.table")] = "runmeter_runs"
    file: Text | None = None
    webhook: Text | None = None
    headers: Annotated[dict[str, Text], msgspec.Meta(description='a table, such as { name = "value" }')] = {}
    function: Annotated[str, matching(r".+:\w+", '"module:function" or "file.py:function"')] | None = None

    def __post_init__(self) -> None:
        if self.enabled and sum(getattr(self, key) is not None for key in DESTINATIONS) != 1:
            raise ValueError(f"must have exactly one of {', '.join(DESTINATIONS)}")

    @property
    def takes_history(self) -> bool:
        """By default, old runs are recorded but set nothing off."""
        return not (self.webhook or self.function) if self.history is None else self.history


class Config(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    url: Annotated[str, matching(r"https?://[^\s@]+", "the dashboard's address, from http")] | None = None
    timezone: Zone = msgspec.field(default_factory=tzlocal)
    lag_limit: Duration = Duration("5m")
    history_after: Duration = Duration("24h")
    jobs: JobEntries
    notify: dict[str, Notify]
    subscriptions: dict[str, Subscription]

    def zone_of(self, job: Job) -> tzinfo:
        return self.jobs[job].timezone or self.timezone

    def time_text(self, time: datetime, job: Job | None = None) -> str:
        return time.astimezone(self.zone_of(job) if job else self.timezone).strftime("%Y-%m-%d %H:%M %Z")


def config_path(settings: Settings) -> Path:
    return settings.home / "runmeter.toml"


def load_config(settings: Settings) -> Config:
    """Read the file, if there is one, and leave out what is not enabled. Raises SettingError."""
    path = config_path(settings)
    built_in = _SUBSCRIPTIONS_WITH_KAFKA if settings.kafka else {}
    try:
        document = tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}
        # Table by table, so that a mistake is reported under its table's name.
        tables = {
            "jobs": JobEntries(document.get("jobs", [])),
            "notify": _enabled(document, "notify", Notify, {}),
            "subscriptions": _enabled(document, "subscriptions", Subscription, built_in),
        }
        return convert_table(document | tables, Config)
    except (OSError, ValueError) as error:
        raise SettingError(f"{path}: {error}") from None


def _enabled(document: dict[str, Any], key: str, cls: type[A], built_in: dict[str, Any]) -> dict[str, A]:
    if not isinstance(tables := document.get(key, {}), dict):
        raise SettingError(f"{key} must be tables with names, each headed [{key}.NAME]")
    tables = built_in | tables
    audiences = {name: convert_table(table, cls, f"{key}.{name}") for name, table in tables.items()}
    return {name: audience for name, audience in audiences.items() if audience.enabled}
