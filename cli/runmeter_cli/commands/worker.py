from contextlib import closing, suppress

import click

from runmeter_cli import options


@click.command()
@options.kafka
@options.clickhouse
def command(kafka: str | None, clickhouse: str | None) -> None:
    """Move events from Kafka into ClickHouse. Run as many as you need."""
    settings = options.server_settings(kafka, clickhouse)
    if not settings.kafka:
        raise click.UsageError("a worker needs Kafka: give --kafka HOST:PORT, or set RUNMETER_KAFKA")
    from runmeter_cli import process
    from runmeter_warehouse.connection import Warehouse

    process.stop_like_ctrl_c()
    with suppress(KeyboardInterrupt), closing(Warehouse(settings)) as warehouse:
        process.prepare(warehouse)
        process.run(
            warehouse, work=True, on_ready=lambda: click.echo(f"Consuming from {settings.get('KAFKA')}")
        )
