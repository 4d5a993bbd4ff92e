"""`runmeter up --demo`: the example jobs, really run, in a store that is thrown away afterwards."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import click
import filelock
from starlette.exceptions import HTTPException
from starlette.requests import Request

from runmeter_cli.browser import open_if_at_a_desktop
from runmeter_cli.local_kafka import KafkaUnavailable, private_kafka
from runmeter_common.settings import PREFIX, Scope, Settings
from runmeter_server.process import sign_in_advice
from runmeter_server.sessions import sign_in_path
from runmeter_server.tokens import Tokens
from runmeter_warehouse.connection import Warehouse

JOBS = ("load_invoices", "nightly_close", "sync_customers")
WAIT_S = 60


class DemoTokens(Tokens):
    """The user may read the demo. Their jobs are turned away, and keep their events for the real store."""

    def __init__(self, own: Settings, demo: Settings) -> None:
        self.own = Tokens(own)
        super().__init__(demo)

    def of(self, scope: Scope) -> list[str]:
        return self.own.of(scope) if scope == "read" else super().of(scope)

    def require(self, request: Request, scope: Scope) -> None:
        try:
            super().require(request, scope)
        except HTTPException as error:
            if scope == "read":
                raise
            raise HTTPException(
                403, "this is the demo, which takes no other data: run `runmeter up`"
            ) from error


class Demo(ExitStack):
    def __init__(self, own: Settings) -> None:
        super().__init__()
        self.own = own
        self.settings = Settings({"HOME": str(own.home / "demo"), "BANNER": "Demo, on generated data"})

    def __enter__(self) -> "Demo":
        home = self.settings.home
        self.own.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            self.enter_context(filelock.FileLock(home.with_suffix(".lock"), blocking=False))
        except filelock.Timeout:
            raise click.ClickException("the demo is already running") from None
        shutil.rmtree(home, ignore_errors=True)
        self.callback(shutil.rmtree, home, ignore_errors=True)
        self.tokens = DemoTokens(self.own, self.settings)
        try:
            self.settings = self.settings.override(KAFKA=self.enter_context(private_kafka(self.settings)))
        except KafkaUnavailable as error:
            click.echo(f"Running with no broker: {error.message}.")
        return self

    def run(self, url: str, warehouse: Warehouse) -> None:
        click.echo(
            "\nRunning the example jobs on generated data, and loading five weeks of generated history..."
        )
        sending = self._environment(URL=url, TOKEN=self.tokens.of("send")[0], **self.settings.values)
        jobs = [
            subprocess.Popen(
                [sys.executable, "-m", f"runmeter_examples.{job}"],
                env=sending,
                cwd=self.settings.home,
                stderr=subprocess.DEVNULL,  # one of them fails on purpose
            )
            for job in (*JOBS, "history")
        ]
        for job in jobs:
            job.wait()
        self._command(sending, "flush")
        runs = self._wait_for_runs(warehouse)
        reading = self._environment(URL=url, TOKEN=self.tokens.of("read")[0], HOME=str(self.settings.home))
        for arguments in [("runs", "--source", "python"), *(("show", run_id[:8]) for run_id in runs)]:
            click.secho(f"\n$ runmeter {' '.join(arguments)}", bold=True)
            self._command(reading, *arguments)
        click.echo(f"\nDashboard: {sign_in_advice(url, self.tokens)}")
        click.echo("The demo is ready. Ctrl-C stops it and deletes its data.")
        open_if_at_a_desktop(url + sign_in_path(self.tokens.of("read")[0]))

    def _wait_for_runs(self, warehouse: Warehouse) -> list[str]:
        deadline = time.monotonic() + WAIT_S
        while time.monotonic() < deadline:
            trees = warehouse.query("finished_trees")
            if len(trees) == len(JOBS):
                return [tree["root_id"] for tree in trees]
            time.sleep(0.2)
        raise click.ClickException("the example jobs' runs did not arrive")

    def _command(self, environment: dict[str, str], *arguments: str) -> None:
        quiet = subprocess.DEVNULL if arguments == ("flush",) else None
        subprocess.run(
            [sys.executable, "-m", "runmeter_cli", *arguments],
            env=environment,
            cwd=self.settings.home,
            stdout=quiet,
            check=False,
        )

    @staticmethod
    def _environment(**settings: str) -> dict[str, str]:
        """With every other setting blank, so that the user's `.env` cannot send the demo elsewhere."""
        blank = dict.fromkeys(Settings.load().values, "")
        return {**os.environ, **{PREFIX + name: value for name, value in (blank | settings).items()}}
