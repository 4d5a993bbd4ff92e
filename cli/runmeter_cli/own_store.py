"""The store, for commands that open it themselves and need no server to be running."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import click

from runmeter_common.settings import Settings

if TYPE_CHECKING:
    from runmeter_warehouse.connection import Warehouse


def exists(settings: Settings) -> bool:
    """Whether this account can open the store that the server at RUNMETER_URL would use."""
    embedded = (settings.home / "clickhouse").exists() and (settings.is_own_server or not settings.url_is_set)
    return embedded or settings.clickhouse is not None


@contextmanager
def opened(settings: Settings) -> Iterator["Warehouse"]:
    # These need the `server` extra.
    from runmeter_warehouse.connection import Warehouse
    from runmeter_warehouse.errors import WarehouseError
    from runmeter_warehouse.maintenance.backup import BackupError

    try:
        with closing(Warehouse(settings)) as warehouse:
            warehouse.redirect_temp_files()
            yield warehouse
    except (WarehouseError, BackupError) as error:
        raise click.ClickException(str(error)) from error
