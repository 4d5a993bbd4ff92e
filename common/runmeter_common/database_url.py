"""SQLAlchemy URLs, as the importer and subscriptions take them."""

from typing import Any, TypeVar

URL = TypeVar("URL", bound=Any)  # sqlalchemy.URL, which the base install does not have


def with_default_driver(url: URL) -> URL:
    """Choose PyMySQL, which comes with runmeter, for a MySQL or MariaDB URL that names no driver."""
    if url.drivername in ("mysql", "mariadb"):
        url = url.set(drivername=f"{url.drivername}+pymysql")
    return url
