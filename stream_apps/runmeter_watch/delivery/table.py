"""Deliver notices to a relational table, one row each."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import mssql, mysql

from runmeter_common.database_url import with_default_driver
from runmeter_common.settings import SettingError, Settings
from runmeter_watch.config import Subscription
from runmeter_watch.delivery.destinations import Destination, Failures

_NAME = sa.Unicode(255)
_TIME = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql", "mariadb")
_TEXT = (
    sa.UnicodeText()
    .with_variant(mysql.LONGTEXT(), "mysql", "mariadb")
    .with_variant(mssql.NVARCHAR(), "mssql")
)
_RUN_ID = sa.Unicode(256)
_COLUMNS: dict[str, sa.types.TypeEngine[Any]] = {
    **dict.fromkeys(("subscription", "event"), _NAME),
    "noticed_at": _TIME,
    **dict.fromkeys(("run_id", "parent_id", "root_id"), _RUN_ID),
    **dict.fromkeys(("project", "job", "context", "host", "status"), _NAME),
    **dict.fromkeys(("started_at", "ended_at"), _TIME),
    **dict.fromkeys(("duration_ms", "errors", "warnings"), sa.BigInteger()),
    **dict.fromkeys(("message", "notice"), _TEXT),
}


class Table(Destination):
    def __init__(self, settings: Settings, place: str, config: Subscription) -> None:
        super().__init__(settings, place)
        address = self.secrets.secret("database", str(config.database))
        try:
            url = with_default_driver(sa.make_url(address))
            if url.get_backend_name() == "sqlite":
                url = url.set(database=str(settings.home / (url.database or "runs.db")))
            self.engine = sa.create_engine(url, pool_pre_ping=True, hide_parameters=True)
        except ImportError as error:
            raise SettingError(
                f"{place}.database needs a driver that is not installed: {error.name}"
            ) from None
        except (sa.exc.ArgumentError, ValueError):
            raise SettingError(
                f"{place}.database must be a SQLAlchemy URL, such as mysql://user:password@host/name"
            ) from None
        schema, _, name = config.table.rpartition(".")
        self.table = sa.Table(
            name,
            sa.MetaData(schema or None),
            sa.Column("id", sa.String(32), primary_key=True),
            *(sa.Column(column, kind) for column, kind in _COLUMNS.items()),
            mysql_charset="utf8mb4",
            mariadb_charset="utf8mb4",
        )

    def ddl(self) -> str:
        return f"{str(sa.schema.CreateTable(self.table).compile(self.engine)).strip()};"

    def send(self, bodies: Sequence[str]) -> Failures:
        rows = {row["id"]: row for row in map(_row, bodies)}
        with self.outage_on(sa.exc.SQLAlchemyError), self.engine.begin() as connection:
            self.table.create(connection, checkfirst=True)
            present = set(connection.scalars(sa.select(self.table.c.id).where(self.table.c.id.in_(rows))))
        # Drivers do not agree on which errors are about a row, so any error of the insert may be.
        if new := [row for key, row in rows.items() if key not in present]:
            with self.engine.begin() as connection:
                connection.execute(self.table.insert(), new)
        return {}

    def explain(self, error: BaseException) -> str:
        return super().explain(getattr(error, "orig", None) or error)


def _row(body: str) -> dict[str, Any]:
    notice = msgspec.json.decode(body) | {"notice": body}
    return {"id": notice["id"]} | {name: _cell(notice[name], kind) for name, kind in _COLUMNS.items()}


def _cell(value: Any, kind: sa.types.TypeEngine[Any]) -> object:
    """Made to fit its column."""
    if not isinstance(value, str):
        return value
    if kind is _TIME:
        return datetime.fromisoformat(value).replace(tzinfo=None)
    return value.replace("\0", "")[: getattr(kind, "length", None)]
