"""What the commands that change or copy the store share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

import click
import msgspec

from runmeter_common import http_client
from runmeter_common.settings import Settings

if TYPE_CHECKING:
    from runmeter_warehouse.connection import Warehouse

PATIENCE_S = 12 * 3600

yes_option = click.option("--yes", is_flag=True, help="Do not ask for confirmation.")


def order(path: str, /, **body: Any) -> Any:
    """Have the server do something, with the admin token."""
    return http_client.request(
        Settings.load(), "admin", f"/api/v1/{path}", body=msgspec.json.encode(body), timeout=PATIENCE_S
    )


def find_run(text: str) -> dict[str, Any]:
    return dict(http_client.request(Settings.load(), "admin", "/api/v1/run", query={"run": text}))


def has_own_store(settings: Settings) -> bool:
    """Whether this account can open the store that the server at RUNMETER_URL would use."""
    embedded = (settings.home / "clickhouse").exists() and (settings.is_own_server or not settings.get("URL"))
    return embedded or settings.get("CLICKHOUSE") is not None


@contextmanager
def opened_store(settings: Settings) -> Iterator["Warehouse"]:
    from runmeter_warehouse.connection import Warehouse, WarehouseError
    from runmeter_warehouse.maintenance.backup import BackupError

    try:
        with closing(Warehouse(settings)) as warehouse:
            yield warehouse
    except (WarehouseError, BackupError) as error:
        raise click.ClickException(str(error)) from error
