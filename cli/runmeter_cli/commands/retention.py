import re

import click

from runmeter_cli import api_client, options
from runmeter_cli.output import format_option, print_rows


@click.command()
@click.argument("rules", nargs=-1, metavar="[KIND=DAYS]...")
@options.yes
@format_option
def command(rules: tuple[str, ...], yes: bool, output_format: str) -> None:
    """Show or set how long each kind of data is kept. By default, all is kept for ever.

    \b
    runmeter retention logs=90d runs=730d
    runmeter retention logs=forever
    """
    days: dict[str, int | None] = {}
    for rule in rules:
        if not (match := re.fullmatch(r"([\w-]+)=(?:([1-9]\d{0,4})d?|forever)", rule.lower())):
            raise click.UsageError(f"{rule!r} must look like logs=90d or logs=forever")
        days[match[1]] = int(match[2]) if match[2] else None
    if any(days.values()) and not yes:
        click.confirm("Older data will be deleted now, and every day from now on. Go on?", abort=True)
    policy = api_client.admin_request("retention", days=days)
    forever = "forever" if output_format == "table" else None
    print_rows([{"kind": kind, "days": kept or forever} for kind, kept in policy.items()], output_format)
