from contextlib import closing

import click

from runmeter_cli import options


@click.command()
@options.kafka
@options.clickhouse
@click.option("--port", type=click.IntRange(1, 65535), help="Serve /healthz, /readyz and /metrics here.")
@options.host
def command(kafka: str | None, clickhouse: str | None, port: int | None, host: str) -> None:
    """Move events from Kafka into ClickHouse. Run as many as you need."""
    settings = options.server_settings(kafka, clickhouse)
    if not settings.kafka:
        raise click.UsageError("a worker needs Kafka: give --kafka HOST:PORT, or set RUNMETER_KAFKA")
    # The server extra is optional, and slow to import.
    from runmeter_cli.serving import until_stopped
    from runmeter_server import process
    from runmeter_server.app import worker_app
    from runmeter_server.services import Services
    from runmeter_server.startup import prepare
    from runmeter_warehouse.connection import Warehouse

    with until_stopped() as stack:
        warehouse = stack.enter_context(closing(Warehouse(settings)))
        prepare(settings, warehouse)
        web = (
            (worker_app(settings, warehouse), stack.enter_context(process.listen(host, port)))
            if port
            else None
        )
        services = Services(settings, warehouse, worker=True, gateway=False)
        process.run(settings, services, web, lambda: click.echo(f"Consuming from {settings.kafka_servers}"))
