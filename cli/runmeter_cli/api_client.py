"""The server's API, as commands call it. Each function raises ServerError."""

from typing import Any

import msgspec

from runmeter_common import http_client
from runmeter_common.settings import Scope, Settings

Row = dict[str, Any]

ADMIN_TIMEOUT_S = 12 * 3600


def get(path: str, /, **parameters: Any) -> Any:
    return http_client.request(Settings.load(), "read", f"/api/v1/{path}", query=parameters)


def query(name: str, /, **parameters: Any) -> list[Row]:
    """Run a named query."""
    return list(get(f"queries/{name}", **parameters))


def find_run(text: str, scope: Scope = "read") -> Row:
    """The one run whose id starts with `text`."""
    return dict(http_client.request(Settings.load(), scope, "/api/v1/run", query={"run": text}))


def admin_request(path: str, /, **body: Any) -> Any:
    """Have the server do something, with the admin token."""
    return http_client.request(
        Settings.load(), "admin", f"/api/v1/{path}", body=msgspec.json.encode(body), timeout=ADMIN_TIMEOUT_S
    )
