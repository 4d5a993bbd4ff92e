"""Tables, found by their columns and only ever read."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DBAPIError, NoSuchModuleError, SQLAlchemyError

from runmeter_common.database_url import with_default_driver
from runmeter_sources.importing.checkpoints import Checkpoint
from runmeter_sources.importing.session import Session
from runmeter_sources.parsing.cells import Unreadable, column_key
from runmeter_sources.parsing.recognise import Unrecognised
from runmeter_sources.parsing.rows import RowTranslator

ROWS_PER_FETCH = 200
FETCHES_PER_BATCH = 25
CHECKPOINT_DEPTHS = (0, 200, 20_000)  # rows back from the newest


class Database:
    def __init__(self, session: Session, address: str) -> None:
        self.session = session
        with _as_unreadable():
            url = _parse_url(address)
            self.name = url.set(query={}).render_as_string(hide_password=True)
            url = with_default_driver(url)
            if url.get_backend_name() == "sqlite" and not Path(url.database or "").is_file():
                raise Unreadable("there is no such file")
            self.engine = sql.create_engine(url, pool_pre_ping=True)
            if url.get_backend_name() == "sqlite":
                sql.event.listen(self.engine, "connect", _keep_undecoded)
            self.tables = list(self._find_tables(session.options.tables))
        if not self.tables:
            raise Unrecognised("no table has the columns of a known log")
        self._due = 0.0

    def _find_tables(self, wanted: tuple[str, ...]) -> Iterator["_Table"]:
        inspector = sql.inspect(self.engine)
        for name in wanted or inspector.get_table_names():
            schema, _, bare = name.rpartition(".") if wanted else ("", "", name)
            if wanted and not inspector.has_table(bare, schema or None):
                raise Unreadable(f"there is no table {name}")
            columns = tuple(column["name"] for column in inspector.get_columns(bare, schema or None))
            if match := self.session.options.catalog.identify(columns):
                table = sql.table(bare, *map(sql.column, columns), schema=schema or None)
                written_at = table.c[columns[match.keys.index(column_key(match.kind.columns[0]))]]
                yield _Table(self.session, f"{self.name}, table {name}", table, written_at)
            elif wanted:
                raise Unrecognised(f"table {name} does not have the columns of a known log")

    def read(self) -> None:
        with _as_unreadable(), self.engine.connect() as connection:
            for table in self.tables:
                table.read(connection)
        self.engine.dispose()

    def poll(self) -> None:
        """Read what is new, leaving the database idle for nine tenths of the time while nothing is."""
        if (began := time.monotonic()) < self._due:
            return
        with _as_unreadable(), self.engine.connect() as connection:
            changed = [table.poll(connection) for table in self.tables]
        self._due = 0 if any(changed) else began + 10 * (time.monotonic() - began)


class _Table:
    """These tables may have no key, and Talend inserts rows long after their time.

    So progress is a few marks: a time, and the number of rows before it. Reading resumes at the latest mark
    whose number still holds, which also keeps identical rows together for counting.
    """

    def __init__(self, session: Session, origin: str, table: sql.TableClause, written_at: Any) -> None:
        self.session = session
        self.origin = origin
        self.table = table
        self.written_at = written_at
        self.checkpoint = Checkpoint(session, origin)
        self._saved = self.checkpoint.load()

    def read(self, connection: sql.Connection, since: Any = None) -> None:
        query = sql.select(self.table)
        if since is not None:
            query = query.where(self.written_at >= _untyped(since))
        out = self.session.translation(self.origin if since is None else f"{self.origin} from {since}")
        rows, columns = RowTranslator(out, self.session.options.catalog), tuple(self.table.c.keys())
        streamed = connection.execute(query, execution_options={"yield_per": ROWS_PER_FETCH})
        for number, values in enumerate(streamed, 1):
            with out.row(f"row {number}", values._mapping):
                rows.translate_values(columns, values)
            if number % (ROWS_PER_FETCH * FETCHES_PER_BATCH) == 0:
                self.session.collect(out)
        self.session.collect(out)

    def poll(self, connection: sql.Connection) -> bool:
        totals = sql.select(sql.func.count(), sql.func.max(self.written_at)).select_from(self.table)
        extent = list(map(str, connection.execute(totals).one()))
        if extent == self._saved.get("extent"):
            return False
        newest_first = (
            sql.select(self.written_at).where(self.written_at.is_not(None)).order_by(self.written_at.desc())
        )
        times = connection.scalars(newest_first.limit(CHECKPOINT_DEPTHS[-1] + 1)).all()
        new = [_storable(times[depth]) for depth in CHECKPOINT_DEPTHS if depth < len(times)]
        old = self._saved.get("marks", [])
        # Counted before reading, so a row that slips in between is seen as a change next time.
        counts = self._rows_before(connection, new + [mark for mark, _ in old])
        holding = (mark for (mark, was), now in zip(old, counts[len(new) :], strict=True) if was == now)
        self.read(connection, next(holding, None))
        self._saved = {"extent": extent, "marks": list(zip(new, counts, strict=False))}
        self.checkpoint.save(**self._saved)
        self.session.flush()
        return True

    def _rows_before(self, connection: sql.Connection, marks: list[Any]) -> list[int]:
        if not marks:
            return []
        sums = (sql.func.sum(sql.case((self.written_at >= _untyped(mark), 0), else_=1)) for mark in marks)
        return [int(total or 0) for total in connection.execute(sql.select(*sums)).one()]


def _parse_url(address: str) -> sql.URL:
    try:
        return sql.make_url(address)
    except (ArgumentError, ValueError):  # their text may repeat the password
        raise Unreadable("not a database URL such as mysql://user:password@host/name") from None


def _keep_undecoded(connection: Any, _: object) -> None:
    """SQLite stores any bytes as text, and its driver would give up on the whole table."""
    connection.text_factory = lambda written: written.decode(errors="surrogateescape")


def _storable(value: Any) -> Any:
    return value if isinstance(value, int | float | str) else str(value)


def _untyped(value: Any) -> Any:
    """Leave it to the database to read a mark as the column's type."""
    return sql.literal(value, sql.types.NullType())


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except (ImportError, NoSuchModuleError) as error:
        raise Unreadable(f"this database's driver is not installed ({error})") from error
    except SQLAlchemyError as error:
        raise Unreadable(str(error.orig if isinstance(error, DBAPIError) else error).strip()) from error
