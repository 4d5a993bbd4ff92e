from contextlib import closing

import click

from runmeter_cli import options


@click.command()
@options.clickhouse
def command(clickhouse: str | None) -> None:
    """Create or update the tables and views. `up`, `worker` and `serve` also do this."""
    from runmeter_warehouse.connection import Warehouse, WarehouseError
    from runmeter_warehouse.migrate import migrate

    try:
        with closing(Warehouse(options.server_settings(None, clickhouse))) as warehouse:
            applied = migrate(warehouse)
    except WarehouseError as error:
        raise click.ClickException(str(error)) from error
    click.echo("\n".join(f"Applied {name}" for name in applied) or "The store is up to date.")
