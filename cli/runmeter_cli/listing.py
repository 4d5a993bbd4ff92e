"""What the commands that list runs, log lines and changes share."""

from collections.abc import Callable
from datetime import datetime

import click

from runmeter_cli.api_client import Row, get
from runmeter_cli.output import print_rows
from runmeter_common.clock import utc_now
from runmeter_common.formatting import span_of
from runmeter_schemas.levels import LEVELS

TABLE_ROWS = 50
EXPORT_ROWS = 1000


def print_newest(
    path: str, filters: Row, output_format: str, as_line: Callable[[Row], Row], empty: str
) -> None:
    """Print a list, and say so if `--limit` cut it short."""
    limit = filters["limit"] or (TABLE_ROWS if output_format == "table" else EXPORT_ROWS)
    rows = get(path, **filters | {"limit": limit})
    print_rows([as_line(row) for row in rows] if output_format == "table" else rows, output_format, empty)
    if len(rows) == limit:
        click.echo(f"These are the newest {limit:,}. For more, raise --limit.", err=True)


class TimeParameter(click.ParamType):
    """A local time, or a span back from now. Converts to ISO 8601."""

    name = "time"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            if span := span_of(value):
                return (utc_now() - span).isoformat()
            # Python 3.10 does not read a Z.
            return datetime.fromisoformat(value.replace("Z", "+00:00")).astimezone().isoformat()
        except (ValueError, OverflowError):
            self.fail(f"{value!r} is not like 12h, 7d, 2027-01-04 or 2027-01-04T02:00", param, ctx)


since_option = click.option("--since", type=TimeParameter(), help="Such as 12h, 7d or 2027-01-04T02:00.")
until_option = click.option("--until", type=TimeParameter(), help="Like --since.")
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
