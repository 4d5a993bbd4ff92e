import click

from runmeter_cli import options, own_store


@click.command()
@options.clickhouse
def command(clickhouse: str | None) -> None:
    """Create or update the tables and views. `up`, `worker` and `serve` also do this."""
    from runmeter_warehouse.migrate import migrate

    with own_store.opened(options.server_settings(None, clickhouse)) as warehouse:
        applied = migrate(warehouse)
    click.echo("\n".join(f"Applied {name}" for name in applied) or "The store is up to date.")
