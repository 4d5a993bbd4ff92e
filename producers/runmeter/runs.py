"""Runs: a job's outermost step, with an identity and a destination."""

import importlib
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import Any, Self, TypedDict, Unpack

from runmeter import delivery, lifetime, propagation
from runmeter.channels import Channel, in_use
from runmeter.context import REPLAY_VARIABLE, Address
from runmeter.emitter import Emitter, now
from runmeter.levels import DEFAULT_RANK, rank_of
from runmeter.notices import contained, say
from runmeter.settings import Settings
from runmeter.spool import Spool
from runmeter.steps import Step
from runmeter.values import as_name, cut, mask_json, to_json
from runmeter_schemas.events import Event, RunHeader
from runmeter_schemas.masking import mask

# Called as each run starts (before its header is fixed, so `id` and `options` may be changed)
# and as it ends (with its last event, which may be changed too).
on_start: "list[Callable[[Run], None]]" = []
on_end: "list[Callable[[Run, Event], None]]" = []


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
            say(f"a run has no option {min(unknown)!r}; it has {', '.join(RunOptions.__annotations__)}")
        self.options = options
        self.run = self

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
        if self.emitter.spool:
            with contained("watch this process"):
                self._watch()
        return self

    def _watch(self) -> None:
        lifetime.watch(self)
        propagation.follow(self)

    def _another(self) -> "Run":
        return Run(self.name, **self.options)

    def _begin(self, parent: Step) -> None:
        self.id = os.urandom(16).hex()
        self.parent, self.capturing = parent, parent.run.capturing
        spool = None
        with contained(f"record job {self.name!r}"):
            self.settings = Settings.load()
            spool = self.capturing or (delivery.spool_for(self.settings) if self._is_wanted() else None)
        if REPLAY_VARIABLE in os.environ:  # the job may import its tasks only later
            importlib.import_module("runmeter.journal.attempts")
        self._call(on_start)
        above = parent.address()
        self.emitter = Emitter(self._header(above), spool)
        level = self.options.get("level") or (above.level if above else self.settings.get("LEVEL"))
        rank = rank_of(level) if level else DEFAULT_RANK
        self.log = Channel(self.name, parent.log if parent.run.id else None, self.emitter, "", rank, None)
        params = self.options.get("params")
        self._began = now()
        self.emitter.emit(
            Event(0, self._began, "run_start", data=None if params is None else _object(params))
        )

    def _finish(self, event: Event) -> None:
        self._call(on_end, event)
        for step in list(in_use.values()):
            if step.run is self:
                step.publish_meters()
        event.kind = "run_end"
        self.emitter.closing = True
        self.emitter.emit(event)
        with contained("stop watching this process"):
            propagation.export()
            lifetime.unwatch()

    def _call(self, hooks: list[Callable[..., None]], *arguments: object) -> None:
        for hook in hooks:
            with contained(f"run {hook.__qualname__}"):
                hook(self, *arguments)

    def _is_wanted(self) -> bool:
        patterns = (self.settings.get("JOBS") or "*").split(",")
        return _is_enabled(self.settings) and any(fnmatchcase(self.name, one.strip()) for one in patterns)

    def _header(self, above: Address | None) -> RunHeader:
        options, settings = self.options, self.settings
        host, user = _host_and_user()
        return RunHeader(
            self.id,
            job=_fact(self.name),
            project=_fact(options.get("project") or settings.get("PROJECT") or (above and above.project)),
            context=_fact(options.get("context") or settings.get("CONTEXT") or (above and above.context)),
            version=_fact(options.get("version") or settings.get("JOB_VERSION")),
            replay_of=_fact(options.get("replay_of")),
            source=self.source,
            parent_id=above.run_id if above else None,
            parent_step=_fact(above and above.step),
            root_id=above.root_id if above else self.id,
            host=host,
            user=user,
            pid=os.getpid(),
            heartbeat_s=lifetime.HEARTBEAT_S,
        )


def placeholder(capturing: Spool | None = None) -> Run:
    """Stands where there is no run, so that library code can log and count regardless."""
    run = _stand_in(RunHeader(""), None, DEFAULT_RANK)
    run.capturing = capturing
    return run


@lru_cache(maxsize=256)
def join(address: Address | None) -> Step:
    """A step of another process, which this one can add to but not end."""
    if address is None:
        return placeholder()
    run = _joined_run(address.run_id, address.root_id, address.project, address.context, address.level)
    if not address.step:
        return run
    step = Step(address.step)
    step._attach(run)
    step.is_open = True
    return step


@lru_cache(maxsize=64)
def _joined_run(run_id: str, root_id: str, project: str | None, context: str | None, rank: int) -> Run:
    settings, spool = Settings({}), None
    with contained("join the parent run"):
        settings = Settings.load()
        spool = delivery.spool_for(settings) if _is_enabled(settings) else None
    run = _stand_in(RunHeader(run_id, root_id=root_id, project=project, context=context), spool, rank)
    run.settings = settings
    propagation.install()
    return run


def _stand_in(header: RunHeader, spool: Spool | None, rank: int) -> Run:
    run = Run("runmeter")
    run.id, run.is_open = header.id, True
    run.emitter = Emitter(header, spool, guest=True)
    run.log = Channel(run.name, None, run.emitter, "", rank, None)
    return run


def _is_enabled(settings: Settings) -> bool:
    return (settings.get("DISABLED") or "0").strip().lower() in ("0", "false", "no", "off")


def _fact(value: object) -> str | None:
    return mask(cut(as_name(value), 2048)) if value else None


def _object(params: object) -> str:
    """Parameters as a masked JSON object. An `argparse.Namespace` gives its attributes."""
    data = to_json(vars(params) if type(params).__name__.endswith("Namespace") else params)
    return mask_json(data if data.startswith("{") else f'{{"params":{data}}}')


@cache
def _host_and_user() -> tuple[str | None, str | None]:
    import getpass
    import socket

    user = None
    with suppress(KeyError, OSError, ImportError):  # a container's user may have no name
        user = getpass.getuser()
    return _fact(socket.gethostname()), _fact(user)
