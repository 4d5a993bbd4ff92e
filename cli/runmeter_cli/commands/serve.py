from contextlib import closing, suppress

import click

from runmeter_cli import options


@click.command()
@options.port
@options.host
@options.kafka
@options.clickhouse
def command(port: int, host: str, kafka: str | None, clickhouse: str | None) -> None:
    """Serve the gateway, the API and the dashboard, with workers running elsewhere."""
    from runmeter_server import process
    from runmeter_server.tokens import Tokens
    from runmeter_warehouse.connection import Warehouse

    settings = options.server_settings(kafka, clickhouse)
    if settings.kafka and not settings.get("CLICKHOUSE"):
        raise click.UsageError(
            "workers cannot share an embedded store: give --clickhouse URL, or use `runmeter up`"
        )
    process.stop_like_ctrl_c()
    with (
        suppress(KeyboardInterrupt),
        process.listen(host, port) as listener,
        closing(Warehouse(settings)) as warehouse,
    ):
        tokens = Tokens(settings)
        app = process.web_app(warehouse, tokens)
        url = process.claim_url(settings, listener)
        process.prepare(warehouse, listener)
        # With no Kafka there are no workers, so their timers run here.
        process.run(
            warehouse,
            work=not settings.kafka,
            gateway=True,
            web=(app, listener),
            on_ready=lambda: click.echo(
                f"Serving at {url}\nDashboard: {process.sign_in_advice(url, tokens)}"
            ),
        )
