from typing import IO

import click

from runmeter_cli import options, own_store


@click.command()
@click.argument("file", type=click.File("rb"))
@options.clickhouse
def command(file: IO[bytes], clickhouse: str | None) -> None:
    """Add a backup to the store. Stop `runmeter up` first if the store is embedded.

    Nothing is deleted or counted twice, so it is safe to run again.
    """
    from runmeter_streams.write.erasure import apply_tombstones
    from runmeter_warehouse.maintenance.backup import restore
    from runmeter_warehouse.maintenance.old_parts import drop_old_parts

    settings = options.server_settings(None, clickhouse)
    with own_store.opened(settings) as warehouse:
        manifest = restore(warehouse, file)
        apply_tombstones(warehouse)
        drop_old_parts(warehouse)
        place = warehouse.folder if warehouse.embedded else f"database {warehouse.database}"
    click.echo(f"Restored the backup of {manifest.made_at:%Y-%m-%d %H:%M} UTC into {place}.")
    if settings.kafka_group_id:
        click.echo(
            "Give RUNMETER_KAFKA_GROUP_ID a new value, or workers will skip the events since then.", err=True
        )
