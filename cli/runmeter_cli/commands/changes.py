from typing import Any

import click

from runmeter_cli import listing
from runmeter_cli.api_client import Row
from runmeter_cli.output import format_option, local_time
from runmeter_common.formatting import one_line, short_id


@click.command()
@click.argument("terms", metavar="[OBJECT] [FIELD=VALUE | VALUE]", nargs=-1)
@click.option("--object", metavar="NAME", help="The name that the summary gave the records.")
@click.option("--field", metavar="NAME", help="By default, any field.")
@click.option("--value", metavar="TEXT", help="It must match whole: 123 is not 1234.")
@listing.since_option
@listing.until_option
@listing.limit_option
@format_option
def command(terms: tuple[str, ...], output_format: str, **filters: Any) -> None:
    """Find the runs that changed a record, newest first.

    \b
      runmeter changes invoice_updates id=123
      runmeter changes 123
      runmeter changes --value A-17
    """
    for term in terms:
        field, equals, value = term.partition("=")
        bare = "value" if filters["object"] or (term.isdecimal() and len(terms) == 1) else "object"
        given = {"field": field, "value": value} if equals else {bare: term}
        if twice := [name for name in given if filters[name] is not None]:
            raise click.UsageError(f"{term!r} gives a second {twice[0]}")
        filters |= given
    listing.print_newest("queries/change_search", filters, output_format, _line, "No record matches.")


def _line(change: Row) -> Row:
    return {
        "time": local_time(change["ts"]),
        "run": short_id(change["run_id"]),
        "job": change["job"],
        "status": f"{change['status']} (!)" if change["run_failed"] else change["status"],
        "object": change["object"],
        "record": one_line(change["record"], 200),
    }
