from contextlib import closing

import click

from runmeter_cli import options


@click.command()
@options.port
@options.host
@options.kafka
@options.clickhouse
def command(port: int, host: str, kafka: str | None, clickhouse: str | None) -> None:
    """Serve the gateway, the API and the dashboard, with workers running elsewhere."""
    # The server extra is optional, and slow to import.
    from runmeter_cli.serving import until_stopped
    from runmeter_server import process
    from runmeter_server.app import server_app
    from runmeter_server.services import Services
    from runmeter_server.startup import prepare
    from runmeter_server.tokens import Tokens
    from runmeter_warehouse.connection import Warehouse

    settings = options.server_settings(kafka, clickhouse)
    if settings.kafka and not settings.clickhouse:
        raise click.UsageError(
            "workers cannot share an embedded store: give --clickhouse URL, or use `runmeter up`"
        )
    with until_stopped() as stack:
        listener = stack.enter_context(process.listen(host, port))
        warehouse = stack.enter_context(closing(Warehouse(settings)))
        tokens, url = Tokens(settings), process.claim_url(settings, listener)
        with process.unavailable(settings, listener):
            prepare(settings, warehouse)
        # With no Kafka there are no workers, so their timers run here.
        services = Services(settings, warehouse, worker=not settings.kafka, gateway=True)
        app = server_app(settings, warehouse, tokens, services.on_batch_stored)
        greeting = f"Serving at {url}\nDashboard: {process.sign_in_advice(url, tokens)}"
        process.run(settings, services, (app, listener), lambda: click.echo(greeting))
