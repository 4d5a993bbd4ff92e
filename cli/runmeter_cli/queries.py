"""What the commands that ask questions share."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import click

from runmeter_cli.output import print_rows
from runmeter_common import http_client
from runmeter_common.formatting import LEVELS, span_of
from runmeter_common.settings import Settings

Row = dict[str, Any]

TABLE_ROWS = 50
EXPORT_ROWS = 1000


def get(path: str, /, **query: Any) -> Any:
    return http_client.request(Settings.load(), "read", f"/api/v1/{path}", query=query)


def ask(name: str, /, **parameters: Any) -> list[Row]:
    """Run a named query on the server."""
    return list(get(f"queries/{name}", **parameters))


def find_run(text: str) -> Row:
    """The one run whose id starts with `text`."""
    return dict(get("run", run=text))


def print_newest(
    path: str, filters: Row, output_format: str, as_line: Callable[[Row], Row], empty: str
) -> None:
    """Print a list, and say so if `--limit` cut it short."""
    limit = filters["limit"] or (TABLE_ROWS if output_format == "table" else EXPORT_ROWS)
    rows = get(path, **filters | {"limit": limit})
    print_rows([as_line(row) for row in rows] if output_format == "table" else rows, output_format, empty)
    if len(rows) == limit:
        click.echo(f"These are the newest {limit:,}. For more, raise --limit.", err=True)


class Moment(click.ParamType):
    """A local time, or a span back from now. Converts to ISO 8601."""

    name = "time"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            if span := span_of(value):
                return (datetime.now(UTC) - span).isoformat()
            return datetime.fromisoformat(value).astimezone().isoformat()
        except (ValueError, OverflowError):
            self.fail(f"{value!r} is not like 12h, 7d, 2027-01-04 or 2027-01-04T02:00", param, ctx)


since_option = click.option("--since", type=Moment(), help="Such as 12h, 7d or 2027-01-04T02:00.")
until_option = click.option("--until", type=Moment(), help="Like --since.")
job_option = click.option("--job", metavar="NAME")
project_option = click.option("--project", metavar="NAME")
limit_option = click.option(
    "--limit",
    type=click.IntRange(1, 1_000_000),
    help=f"By default {TABLE_ROWS} for a table, and {EXPORT_ROWS:,} otherwise.",
)
level_option = click.option(
    "--level", type=click.Choice(LEVELS, case_sensitive=False), help="This level or worse."
)
