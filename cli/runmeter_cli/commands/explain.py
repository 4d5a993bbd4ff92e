import click

from runmeter_cli import api_client
from runmeter_cli.api_client import Row
from runmeter_cli.output import format_option, print_rows
from runmeter_common.formatting import duration_text, signed_duration


@click.command()
@click.argument("run")
@format_option
def command(run: str, output_format: str) -> None:
    """Say why a run was slower than the job's usual runs.

    Only steps that the run's end waited for are blamed. Each one's delay is split into what more rows
    cost and what slower rows cost.
    """
    explanation = api_client.get("explain", run=run)
    if output_format == "json":
        return print_rows([explanation], output_format)
    if output_format == "csv":
        return print_rows(explanation["steps"], output_format, explanation["summary"])
    click.echo(explanation["summary"])
    if explanation["steps"]:
        click.echo()
        print_rows([_line(step) for step in explanation["steps"]], output_format)
    return None


def _line(step: Row) -> Row:
    return {
        "step": step["step"],
        "delay": signed_duration(step["extra_ms"]),
        "from more rows": signed_duration(step["more_rows_ms"]),
        "from slower rows": signed_duration(step["slower_rows_ms"]),
        "took": duration_text(step["duration_ms"]),
        "usually": duration_text(step["usual_ms"]),
        "rows": step["rows"],
        "usual rows": step["usual_rows"],
        "reason": step["reason"],
    }
