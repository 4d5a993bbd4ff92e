"""The watch is imported inside the commands, because only the `server` extra has its libraries."""

import secrets
from typing import TYPE_CHECKING

import click
import msgspec

from runmeter_cli.output import printable
from runmeter_common.settings import Settings

if TYPE_CHECKING:
    from runmeter_watch.setup import Setup


@click.group()
def command() -> None:
    """Check runmeter.toml, which holds schedules, alerts and subscriptions."""


@command.command()
def check() -> None:
    """Validate the file, and show when each scheduled job is next due."""
    from runmeter_common.clock import utc_now
    from runmeter_watch.config import config_path
    from runmeter_watch.delivery.destinations import Topic
    from runmeter_watch.rules.schedules import schedules

    setup, path = _setup(), config_path(Settings.load())
    click.echo(f"{path} is valid." if path.exists() else f"There is no {path}, so the defaults apply.")
    for schedule in schedules(setup.config, utc_now(), utc_now()):
        due = setup.config.time_text(schedule.next, schedule.expected)
        click.echo(printable(f"  {schedule.expected.name} is next due at {due}"))
    for place, destination in setup.destinations.items():
        proviso = ", when there is Kafka" if isinstance(destination, Topic) else ""
        click.echo(printable(f"  {place}: {type(destination).__name__.lower()}{proviso}"))


@command.command()
def test() -> None:
    """Send a trial message to each [notify.NAME]."""
    from runmeter_watch.delivery.alerts import Alert
    from runmeter_watch.delivery.notices import FORMAT_VERSION

    setup = _setup()
    if not setup.config.notify:
        raise click.ClickException("runmeter.toml has no [notify.NAME] that is enabled")
    text, ids = "Alerts will arrive here.", [f"test{secrets.token_hex(3)}"]
    failed = False
    for name in setup.config.notify:
        destination = setup.destinations[f"notify.{name}"]
        failures: dict[int, str] = {}
        try:
            # A pager shows nothing for good news alone, so it gets an incident and then its end.
            for is_resolution in (False, True) if destination.resolves else (True,):
                trial = Alert(
                    FORMAT_VERSION, "A test from runmeter", text, f"{setup.url}/", is_resolution, ids
                )
                failures |= destination.send([msgspec.json.encode(trial).decode()])
        except Exception as error:
            failures = {0: destination.explain(error)}
        click.echo(printable(f"{destination.place}: {failures.get(0, 'sent')}"))
        failed |= bool(failures)
    raise SystemExit(int(failed))


@command.command()
@click.argument("subscription")
def ddl(subscription: str) -> None:
    """Print the CREATE TABLE of a subscription, for an account that may not create tables."""
    from runmeter_watch.delivery.table import Table

    if not isinstance(table := _setup().destinations.get(f"subscriptions.{subscription}"), Table):
        raise click.ClickException(f"there is no enabled [subscriptions.{subscription}] with a database")
    click.echo(table.ddl())


def _setup() -> "Setup":
    from runmeter_watch.setup import load_setup

    settings = Settings.load()
    # The server may be given its Kafka as an option, and nothing here connects to it.
    return load_setup(settings.override(KAFKA=settings.kafka_servers or "local"))
