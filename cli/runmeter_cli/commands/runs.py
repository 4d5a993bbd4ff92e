from typing import Any

import click

from runmeter_cli import queries
from runmeter_cli.output import format_option, local_time, one_line
from runmeter_common.formatting import outcome, short_id
from runmeter_common.text import duration_text


@click.command()
@queries.job_option
@queries.project_option
@click.option("--context", metavar="NAME")
@click.option("--source", metavar="NAME", help="The tool, such as python or talend.")
@click.option("--status", metavar="STATUS", multiple=True, help="success, failure, stopped, running or lost.")
@queries.since_option
@queries.until_option
@queries.limit_option
@format_option
def command(output_format: str, **filters: Any) -> None:
    """List runs, newest first."""
    queries.print_newest("runs", filters, output_format, _line, "No runs.")


def _line(run: queries.Row) -> queries.Row:
    return {
        "run": short_id(run["run_id"]),
        "started": local_time(run["began_at"]),
        "project": run["project"],
        "job": ("↳ " if run["parent_id"] else "") + (run["job"] or ""),
        "status": outcome(run),
        "duration": duration_text(run["duration_ms"]),
        "message": one_line(run["message"], 70),
    }
