from typing import Any

import click

from runmeter_cli import asking
from runmeter_cli.output import format_option, local_time, one_line
from runmeter_schemas.display import levels_from, short_id


@click.command()
@click.argument("words", metavar="TEXT...", nargs=-1, required=True)
@asking.level_option
@asking.job_option
@asking.project_option
@asking.since_option
@asking.until_option
@asking.limit_option
@format_option
def command(level: str | None, output_format: str, **filters: Any) -> None:
    """Find log lines in every run, newest first.

    A line must hold each TEXT, in any letter case. No character is special.
    """
    filters["levels"] = levels_from(level)
    asking.print_newest("queries/log_search", filters, output_format, _line, "No line matches.")


def _line(line: asking.Row) -> asking.Row:
    return {
        "time": local_time(line["ts"]),
        "run": short_id(line["run_id"]),
        "job": line["job"],
        "level": line["level"],
        "message": one_line(line["message"], 300),
    }
