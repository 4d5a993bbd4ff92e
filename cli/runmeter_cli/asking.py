"""What the commands that ask questions share."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from runmeter import api
from runmeter.settings import Settings

Row = dict[str, Any]

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def get(path: str, /, **query: Any) -> Any:
    return api.request(Settings.load(), "read", f"/api/v1/{path}", query=query)


def ask(name: str, /, **parameters: Any) -> list[Row]:
    """Run a named query on the server."""
    return list(get(f"queries/{name}", **parameters))


def find_run(text: str) -> Row:
    """The one run whose id starts with `text`."""
    return dict(get("run", run=text))


class Moment(click.ParamType):
    """A local time, or a span back from now. Converts to ISO 8601."""

    name = "time"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            if span := re.fullmatch(r"(\d+) ?([mhdw])", value.lower()):
                return (datetime.now(UTC) - timedelta(**{_UNITS[span[2]]: int(span[1])})).isoformat()
            return datetime.fromisoformat(value).astimezone().isoformat()
        except (ValueError, OverflowError):
            self.fail(f"{value!r} is not like 12h, 7d, 2027-01-04 or 2027-01-04T02:00", param, ctx)


since_option = click.option("--since", type=Moment(), help="Such as 12h, 7d or 2027-01-04T02:00.")
until_option = click.option("--until", type=Moment(), help="Like --since.")
job_option = click.option("--job", metavar="NAME")
project_option = click.option("--project", metavar="NAME")
limit_option = click.option("--limit", type=click.IntRange(1, 1_000_000), default=50, show_default=True)
