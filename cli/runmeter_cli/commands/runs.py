from typing import Any

import click

from runmeter_cli import asking
from runmeter_cli.output import format_option, local_time, one_line
from runmeter_schemas.display import outcome, short_id
from runmeter_schemas.text import duration_text


@click.command()
@asking.job_option
@asking.project_option
@click.option("--context", metavar="NAME")
@click.option("--source", metavar="NAME", help="The tool, such as python or talend.")
@click.option("--status", metavar="STATUS", multiple=True, help="success, failure, stopped, running or lost.")
@asking.since_option
@asking.until_option
@asking.limit_option
@format_option
def command(output_format: str, **filters: Any) -> None:
    """List runs, newest first."""
    asking.print_newest("runs", filters, output_format, _line, "No runs.")


def _line(run: asking.Row) -> asking.Row:
    return {
        "run": short_id(run["run_id"]),
        "started": local_time(run["began_at"]),
        "project": run["project"],
        "job": ("↳ " if run["parent_id"] else "") + (run["job"] or ""),
        "status": outcome(run),
        "duration": duration_text(run["duration_ms"]),
        "message": one_line(run["message"], 70),
    }
