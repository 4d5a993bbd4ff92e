from typing import Any

import click

from runmeter_cli import listing
from runmeter_cli.api_client import Row
from runmeter_cli.output import format_option, local_time
from runmeter_common.formatting import levels_from, one_line, short_id


@click.command()
@click.argument("words", metavar="TEXT...", nargs=-1, required=True)
@listing.level_option
@listing.job_option
@listing.project_option
@listing.since_option
@listing.until_option
@listing.limit_option
@format_option
def command(level: str | None, output_format: str, **filters: Any) -> None:
    """Find log lines in every run, newest first.

    A line must hold each TEXT, in any letter case. No character is special.
    """
    filters["levels"] = levels_from(level)
    listing.print_newest("queries/log_search", filters, output_format, _line, "No line matches.")


def _line(line: Row) -> Row:
    return {
        "time": local_time(line["ts"]),
        "run": short_id(line["run_id"]),
        "job": line["job"],
        "level": line["level"],
        "message": one_line(line["message"], 300),
    }
