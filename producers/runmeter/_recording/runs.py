"""Runs: a job's outermost step, with an identity and a destination."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol, TypedDict

from runmeter._delivery import spools
from runmeter._process import job_secrets
from runmeter._process.context import Address
from runmeter._recording import lifetime
from runmeter._recording.channels import Channel
from runmeter._recording.emitter import Emitter, boundary, now, set_overflows_aside
from runmeter._recording.failures import AT_TERMINAL
from runmeter._recording.levels import DEFAULT_RANK, rank_of
from runmeter._recording.steps import BaseRun, Step, propagator
from runmeter._recording.values import as_name, to_json
from runmeter_common.diagnostics import never_raise, warn_once
from runmeter_common.settings import Settings
from runmeter_schemas.events import Event, RunHeader
from runmeter_schemas.masking import mask_json, mask_name

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Observer(Protocol):
    def on_start(self, run: Run) -> None:
        """Called before the run's header is fixed, so its `id` and `options` may be changed."""

    def on_end(self, run: Run, event: Event) -> None:
        """Called with the run's last event, which may be changed."""


observers: set[Observer] = set()  # of every run in this process


class RunOptions(TypedDict, total=False):
    project: str | None
    context: str | None
    version: str | None
    params: Mapping[str, Any] | object
    level: str | int | None
    replay_of: str | None
    keep_journals: bool | None


class Run(BaseRun):
    """One execution of a job. Started inside another run, in this process or a parent, it is a child."""

    source = "python"

    def __init__(self, job: object, **options: Unpack[RunOptions]) -> None:
        super().__init__(job)
        if unknown := options.keys() - RunOptions.__annotations__.keys():
            warn_once(f"a run has no option {min(unknown)!r}; it has {', '.join(RunOptions.__annotations__)}")
        self.options = options

    def start(self) -> Self:
        self.parent = None
        super().start()
        if self.is_open and self.emitter.spool:
            self._watch()
        return self

    def _watch(self) -> None:
        with never_raise("watch this process"):
            lifetime.watch(self, self._in_block)
        with never_raise("pass the run on"):
            if self.settings.propagate:
                propagator.follow(self, export=True)

    def _another(self) -> Run:
        return Run(self.name, **self.options)

    def _begin(self, parent: Step) -> None:
        self.id = os.urandom(16).hex()
        self.parent, self.capturing = parent, parent.run.capturing
        spool = None
        with never_raise(f"record job {self.name!r}"):
            lifetime.install_hooks()
            self.settings = Settings.load()
            spool = self.capturing or (spools.spool_for(self.settings) if self._is_wanted() else None)
            if spool:
                job_secrets.refresh()
        for observer in [*observers]:
            with never_raise("begin the run's journal"):
                observer.on_start(self)
        above = parent.address()
        self.emitter = Emitter(RunHeader(self.id), spool)  # to set aside what the header cannot have
        self.emitter = Emitter(self._header(above) or self.emitter.header, spool)
        rank = self._rank(above) or DEFAULT_RANK
        self.log = Channel(self.name, parent.log if parent.run.id else None, self.emitter, "", rank, None)
        self._began = now()
        self.emitter.emit(Event(0, self._began, "run_start", data=self._parameters()))

    def _finish(self, event: Event) -> None:
        for observer in [*observers]:
            with never_raise("end the run's journal"):
                observer.on_end(self, event)
        for step in list(self._open_steps):
            step.publish_meters(final=True)
        with never_raise("see why the run ends"):
            if event.status == "stopped" and lifetime.stopped_at_terminal(self, self._began / 1e6):
                event.label = AT_TERMINAL
        event.kind = "run_end"
        self.emitter.closing = True
        self.emitter.emit(event)
        with never_raise("stop watching this process"):
            set_overflows_aside()
            propagator.unfollow(self)
            lifetime.unwatch(self)

    def _is_wanted(self) -> bool:
        return not self.settings.disabled and any(fnmatchcase(self.name, job) for job in self.settings.jobs)

    @boundary("a run's level")
    def _rank(self, above: Address | None) -> int:
        level = self.options.get("level") or (above.level if above else self.settings.level)
        return rank_of(level) if level else DEFAULT_RANK

    @boundary("a run's parameters")
    def _parameters(self) -> str | None:
        """The parameters as a masked JSON object. An `argparse.Namespace` gives its attributes."""
        if (params := self.options.get("params")) is None:
            return None
        data = to_json(vars(params) if type(params).__name__.endswith("Namespace") else params)
        return mask_json(job_secrets.hidden_in_json(data if data.startswith("{") else f'{{"params":{data}}}'))

    @boundary("a fact about a run")
    def _fact(self, *choices: object) -> str | None:
        """The first choice that is given, masked."""
        return next((mask_name(as_name(choice)) for choice in choices if choice), None)

    @boundary("a run's header")
    def _header(self, above: Address | None) -> RunHeader:
        options, settings, fact = self.options, self.settings, self._fact
        host, user = _host_and_user()
        return RunHeader(
            self.id,
            job=fact(self.name),
            project=fact(options.get("project"), settings.project, above and above.project),
            context=fact(options.get("context"), settings.context, above and above.context),
            version=fact(options.get("version"), settings.job_version),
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


@cache
def _host_and_user() -> tuple[str | None, str | None]:
    import getpass  # slow to load, like the next, so not before a run needs them
    import socket

    user = None
    with suppress(KeyError, OSError, ImportError):  # a container's user may have no name
        user = getpass.getuser()
    return socket.gethostname(), user
