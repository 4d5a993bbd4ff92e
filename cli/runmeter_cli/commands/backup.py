from pathlib import Path
from typing import IO

import click

from runmeter_cli import api_client, own_store
from runmeter_common import http_client
from runmeter_common.files import atomic_write
from runmeter_common.settings import Settings


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def command(file: Path) -> None:
    """Copy the whole store to FILE, while events keep arriving."""
    try:
        with atomic_write(file) as output:  # a failure leaves the last good backup
            _write(Settings.load(), output)
    except OSError as error:
        raise click.ClickException(f"cannot write {file}: {error.strerror}") from error
    click.echo(f"Wrote {file} ({file.stat().st_size:,} bytes).")


def _write(settings: Settings, output: IO[bytes]) -> None:
    if not settings.clickhouse:
        try:
            return http_client.download(
                settings, "admin", "/api/v1/backup", output, api_client.ADMIN_TIMEOUT_S
            )
        except http_client.ServerError as error:
            if error.status or output.tell() or not own_store.exists(settings):
                raise
    from runmeter_warehouse.maintenance.backup import back_up

    with own_store.opened(settings) as warehouse:
        return back_up(warehouse, output)
