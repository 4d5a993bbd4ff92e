"""SQLAlchemy URLs, as the importer and subscriptions take them. Only those need SQLAlchemy installed."""

from sqlalchemy import URL


def with_default_driver(url: URL) -> URL:
    """Choose PyMySQL, which comes with runmeter, for a MySQL or MariaDB URL that names no driver."""
    return url.set(drivername=f"{url.drivername}+pymysql") if url.drivername in ("mysql", "mariadb") else url
