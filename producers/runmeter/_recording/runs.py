"""Runs: a job's outermost step, with an identity and a destination."""

import importlib
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import Any, Self, TypedDict, Unpack

from runmeter._delivery import spools
from runmeter._delivery.spool import Spool
from runmeter._process import lifetime, propagation
from runmeter._recording import job_secrets
from runmeter._recording.channels import Channel
from runmeter._recording.context import REPLAY_VARIABLE, Address
from runmeter._recording.emitter import Emitter, boundary, now, set_overflows_aside
from runmeter._recording.failures import AT_TERMINAL
from runmeter._recording.levels import DEFAULT_RANK, rank_of
from runmeter._recording.steps import Step
from runmeter._recording.values import as_name, to_json
from runmeter_common.diagnostics import never_raise, warn_once
from runmeter_common.settings import Settings
from runmeter_schemas.events import Event, RunHeader
from runmeter_schemas.masking import mask_json, mask_name

# Called as each run starts (before its header is fixed, so `id` and `options` may be changed)
# and as it ends (with its last event, which may be changed too).
on_start: "list[Callable[[Run], None]]" = []
on_end: "list[Callable[[Run, Event], None]]" = []

_MOST_JOINED = 256


class RunOptions(TypedDict, total=False):
    project: str | None
    context: str | None
    version: str | None
    params: Mapping[str, Any] | object
    level: str | int | None
    replay_of: str | None
    keep_journals: bool | None


class Run(Step):
    """One execution of a job. Started inside another run, in this process or a parent, it is a child."""

    source = "python"
    id = ""
    settings = Settings({})
    capturing: Spool | None = None  # takes the events of this run and those beneath it, in a test

    def __init__(self, job: object, **options: Unpack[RunOptions]) -> None:
        super().__init__(job)
        if unknown := options.keys() - RunOptions.__annotations__.keys():
            warn_once(f"a run has no option {min(unknown)!r}; it has {', '.join(RunOptions.__annotations__)}")
        self.options = options
        self.run = self
        self._open_steps: dict[Step, None] = {}
        self._joined: dict[Address, Step] = {}  # where this stands in for another process's run

    @property
    def job(self) -> str:
        return self.name

    @property
    def parent_id(self) -> str | None:
        return self.emitter.header.parent_id

    @property
    def root_id(self) -> str:
        return self.emitter.header.root_id or self.id

    def start(self) -> Self:
        self.parent = None
        super().start()
        if self.is_open and self.emitter.spool:
            self._watch()
        return self

    def _watch(self) -> None:
        with never_raise("watch this process"):
            lifetime.watch(self)
        with never_raise("pass the run on"):
            if _is_on(self.settings, "PROPAGATE", default="1"):
                propagation.follow(self)

    def _another(self) -> "Run":
        return Run(self.name, **self.options)

    def _begin(self, parent: Step) -> None:
        self.id = os.urandom(16).hex()
        self.parent, self.capturing = parent, parent.run.capturing
        spool = None
        with never_raise(f"record job {self.name!r}"):
            self.settings = Settings.load()
            spool = self.capturing or (spools.spool_for(self.settings) if self._is_wanted() else None)
            if spool:
                job_secrets.refresh()
        if REPLAY_VARIABLE in os.environ:  # the job may import its tasks only later
            importlib.import_module("runmeter._journal.attempts")
        self._call(on_start)
        above = parent.address()
        self.emitter = Emitter(RunHeader(self.id), spool)  # to set aside what the header cannot have
        self.emitter = Emitter(self._header(above) or self.emitter.header, spool)
        rank = self._rank(above) or DEFAULT_RANK
        self.log = Channel(self.name, parent.log if parent.run.id else None, self.emitter, "", rank, None)
        self._began = now()
        self.emitter.emit(Event(0, self._began, "run_start", data=self._parameters()))

    def _finish(self, event: Event) -> None:
        self._call(on_end, event)
        for step in list(self._open_steps):
            step.publish_meters(final=True)
        with never_raise("see why the run ends"):
            if event.status == "stopped" and lifetime.stopped_at_terminal(self):
                event.label = AT_TERMINAL
        event.kind = "run_end"
        self.emitter.closing = True
        self.emitter.emit(event)
        with never_raise("stop watching this process"):
            set_overflows_aside()
            propagation.unfollow(self)
            lifetime.unwatch(self)

    def _call(self, hooks: list[Callable[..., None]], *arguments: object) -> None:
        for hook in hooks:
            with never_raise(f"run {hook.__qualname__}"):
                hook(self, *arguments)

    def _is_wanted(self) -> bool:
        patterns = (self.settings.get("JOBS") or "*").split(",")
        return not _is_on(self.settings, "DISABLED") and any(
            fnmatchcase(self.name, one.strip()) for one in patterns
        )

    @boundary("a run's level")
    def _rank(self, above: Address | None) -> int:
        level = self.options.get("level") or (above.level if above else self.settings.get("LEVEL"))
        return rank_of(level) if level else DEFAULT_RANK

    @boundary("a run's parameters")
    def _parameters(self) -> str | None:
        """As a masked JSON object. An `argparse.Namespace` gives its attributes."""
        if (params := self.options.get("params")) is None:
            return None
        data = to_json(vars(params) if type(params).__name__.endswith("Namespace") else params)
        return mask_json(job_secrets.hidden_in_json(data if data.startswith("{") else f'{{"params":{data}}}'))

    @boundary("a fact about a run")
    def _fact(self, *choices: object) -> str | None:
        """The first that is given."""
        return next((mask_name(as_name(choice)) for choice in choices if choice), None)

    @boundary("a run's header")
    def _header(self, above: Address | None) -> RunHeader:
        options, settings, fact = self.options, self.settings, self._fact
        host, user = _host_and_user()
        return RunHeader(
            self.id,
            job=fact(self.name),
            project=fact(options.get("project"), settings.get("PROJECT"), above and above.project),
            context=fact(options.get("context"), settings.get("CONTEXT"), above and above.context),
            version=fact(options.get("version"), settings.get("JOB_VERSION")),
            replay_of=fact(options.get("replay_of")),
            source=self.source,
            parent_id=above.run_id if above else None,
            parent_step=fact(above and above.step),
            root_id=above.root_id if above else self.id,
            host=fact(host),
            user=fact(user),
            pid=os.getpid(),
            heartbeat_s=lifetime.HEARTBEAT_S,
        )


def placeholder(capturing: Spool | None = None) -> Run:
    """Stands where there is no run, so that library code can log and count regardless."""
    run = _stand_in(RunHeader(""), None, DEFAULT_RANK)
    run.capturing = capturing
    return run


def join(address: Address | None) -> Step:
    """A step of another process, which this one can add to but not end."""
    if address is None:
        return NOWHERE
    run = _joined_run(address.run_id, address.root_id, address.project, address.context, address.level)
    if not address.step:
        return run
    if step := run._joined.get(address):
        return step
    # A step is forgotten only with its emitter, which must not count the same part from 0 again.
    if len(run._joined) >= _MOST_JOINED:
        _joined_run.cache_clear()
    step = Step(address.step)
    step._attach(run)
    step.part, step.is_open = address.part, True
    return run._joined.setdefault(address, step)


@lru_cache(maxsize=64)
def _joined_run(run_id: str, root_id: str, project: str | None, context: str | None, rank: int) -> Run:
    settings, spool = Settings({}), None
    with never_raise("join the parent run"):
        settings = Settings.load()
        spool = spools.spool_for(settings) if not _is_on(settings, "DISABLED") else None
    run = _stand_in(RunHeader(run_id, root_id=root_id, project=project, context=context), spool, rank)
    run.settings = settings
    with never_raise("pass the run on"):
        if spool and _is_on(settings, "PROPAGATE", default="1"):
            propagation.follow(NOWHERE)  # for good, as this process cannot tell when the run ends
    return run


def _stand_in(header: RunHeader, spool: Spool | None, rank: int) -> Run:
    run = Run("runmeter")
    run.id, run.is_open = header.id, True
    run.emitter = Emitter(header, spool, guest=True)
    run.log = Channel(run.name, None, run.emitter, "", rank, None)
    return run


def _is_on(settings: Settings, name: str, default: str = "0") -> bool:
    return (settings.get(name) or default).strip().lower() not in ("0", "false", "no", "off")


@cache
def _host_and_user() -> tuple[str | None, str | None]:
    import getpass
    import socket

    user = None
    with suppress(KeyError, OSError, ImportError):  # a container's user may have no name
        user = getpass.getuser()
    return socket.gethostname(), user


NOWHERE = placeholder()
Step.run, Step.log, Step.emitter = NOWHERE, NOWHERE.log, NOWHERE.emitter
