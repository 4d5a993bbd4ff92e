import threading
from contextlib import closing, suppress

import click

from runmeter_cli import options
from runmeter_common.senders import DeliveryError
from runmeter_common.settings import DEFAULT_URL, LOCAL_KAFKA, SettingError, Settings

SPOOL_DELAY_S = 20  # jobs that are still running ship their own events first


@click.command()
@click.option("--demo", is_flag=True, help="Run the example jobs, in a store of their own.")
@options.port
@options.host
@click.option(
    "--kafka", metavar="local|HOST:PORT", help="Go through Kafka. `local` starts one, which needs Java."
)
@options.clickhouse
def command(demo: bool, port: int, host: str, kafka: str | None, clickhouse: str | None) -> None:
    """Run everything in one process: gateway, worker, ClickHouse and dashboard."""
    # The server extra is optional, and slow to import.
    from runmeter_cli.demo import Demo
    from runmeter_cli.local_kafka import private_kafka
    from runmeter_cli.serving import until_stopped
    from runmeter_server import process
    from runmeter_server.app import server_app
    from runmeter_server.services import Services
    from runmeter_server.startup import prepare
    from runmeter_server.tokens import Tokens
    from runmeter_warehouse.connection import Warehouse

    if demo and (clickhouse or kafka not in (None, LOCAL_KAFKA)):
        raise click.UsageError("--demo keeps its data apart, so it cannot use your Kafka or ClickHouse")
    with until_stopped() as stack:
        own = options.server_settings(kafka, clickhouse)
        listener = stack.enter_context(process.listen(host, port))
        show = stack.enter_context(Demo(own)) if demo else None
        settings = show.settings if show else own
        warehouse = stack.enter_context(closing(Warehouse(settings)))  # first, since it locks the home
        if settings.kafka_servers == LOCAL_KAFKA:
            settings = settings.override(KAFKA=stack.enter_context(private_kafka(settings)))
        tokens = show.tokens if show else Tokens(own)
        url = process.claim_url(own.override(TLS_CERT="", TLS_KEY="") if show else own, listener)
        with process.unavailable(settings, listener):
            prepare(settings, warehouse)

        def on_ready() -> None:
            _announce(url, settings, own)
            if show:
                show.run(url, warehouse)
            else:
                click.echo(f"  Dashboard   {process.sign_in_advice(url, tokens)}")
                ways_in = [own.override(URL=url, KAFKA="", TOKEN="")]
                if own.kafka_servers:
                    ways_in += [own, settings]  # `local` and its address have a spool each
                shipping = threading.Timer(SPOOL_DELAY_S, _ship_spools, [ways_in])
                shipping.daemon = True
                shipping.start()

        services = Services(settings, warehouse, worker=True, gateway=True)
        app = server_app(settings, warehouse, tokens, services.on_batch_stored)
        process.run(settings, services, (app, listener), on_ready)


def _ship_spools(ways_in: list[Settings]) -> None:
    """What this account's jobs recorded while the server was down would otherwise wait for the next job."""
    from runmeter_cli import spools

    for settings in ways_in:
        with suppress(DeliveryError, SettingError):
            spools.empty(settings)


def _announce(url: str, settings: Settings, own: Settings) -> None:
    click.secho(f"runmeter is up at {url}", bold=True)
    click.echo(f"  Kafka       {settings.kafka_servers or 'none: events are stored as they arrive'}")
    if own.kafka_servers == LOCAL_KAFKA and settings.kafka_servers:
        click.echo(f"  Kafka login {settings.local_kafka_file}")
    click.echo(f"  ClickHouse  {'a server' if settings.clickhouse else settings.home / 'clickhouse'}")
    click.echo(f"  Tokens      {own.served_url_file.parent}")
    if url != DEFAULT_URL:
        click.echo(f"  For jobs and commands: export RUNMETER_URL={url}")
