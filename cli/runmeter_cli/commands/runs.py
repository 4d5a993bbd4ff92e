from typing import Any

import click

from runmeter_cli import listing
from runmeter_cli.api_client import Row
from runmeter_cli.output import format_option, local_time
from runmeter_common.formatting import duration_text, one_line, outcome, short_id


@click.command()
@listing.job_option
@listing.project_option
@click.option("--context", metavar="NAME")
@click.option("--source", metavar="NAME", help="The tool, such as python or talend.")
@click.option("--status", metavar="STATUS", multiple=True, help="success, failure, stopped, running or lost.")
@listing.since_option
@listing.until_option
@listing.limit_option
@format_option
def command(output_format: str, **filters: Any) -> None:
    """List runs, newest first."""
    listing.print_newest("runs", filters, output_format, _line, "No runs.")


def _line(run: Row) -> Row:
    return {
        "run": short_id(run["run_id"]),
        "started": local_time(run["began_at"]),
        "project": run["project"],
        "job": ("↳ " if run["parent_id"] else "") + (run["job"] or ""),
        "status": outcome(run),
        "duration": duration_text(run["duration_ms"]),
        "message": one_line(run["message"], 70),
    }
