from contextlib import ExitStack, closing, suppress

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
    from runmeter_server import process
    from runmeter_warehouse.connection import Warehouse

    process.stop_like_ctrl_c()
    with suppress(KeyboardInterrupt), closing(Warehouse(settings)) as warehouse, ExitStack() as stack:
        process.prepare(warehouse)
        web = (
            (process.worker_app(warehouse), stack.enter_context(process.listen(host, port))) if port else None
        )
        process.run(
            warehouse,
            work=True,
            gateway=False,
            web=web,
            on_ready=lambda: click.echo(f"Consuming from {settings.get('KAFKA')}"),
        )
