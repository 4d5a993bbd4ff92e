import os
import tempfile
from pathlib import Path
from typing import IO

import click

from runmeter_cli import admin
from runmeter_common import http_client
from runmeter_common.settings import Settings


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def command(file: Path) -> None:
    """Copy the whole store to FILE, while events keep arriving."""
    try:
        # Moved into place at the end, so that a failure leaves the last good backup.
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".runmeter-") as folder:
            partial = Path(folder, file.name)
            partial.touch(0o600)
            with partial.open("wb") as output:
                _write(Settings.load(), output)
                output.flush()
                os.fsync(output.fileno())
            partial.replace(file)
    except OSError as error:
        raise click.ClickException(f"cannot write {file}: {error.strerror}") from error
    click.echo(f"Wrote {file} ({file.stat().st_size:,} bytes).")


def _write(settings: Settings, output: IO[bytes]) -> None:
    if not settings.get("CLICKHOUSE"):
        try:
            return http_client.download(settings, "admin", "/api/v1/backup", output, admin.PATIENCE_S)
        except http_client.ServerError as error:
            if error.status or output.tell() or not admin.has_own_store(settings):
                raise
    from runmeter_warehouse.maintenance.backup import back_up

    with admin.opened_store(settings) as warehouse:
        return back_up(warehouse, output)
