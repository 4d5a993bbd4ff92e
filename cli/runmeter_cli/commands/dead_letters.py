import click

from runmeter_cli import api_client, options
from runmeter_cli.output import format_option, print_rows, printable

ids_argument = click.argument("ids", nargs=-1, type=int, metavar="[ID]...")


@click.group(invoke_without_command=True)
@click.option("--limit", type=click.IntRange(1, 100_000), default=50, show_default=True)
@format_option
@click.pass_context
def command(context: click.Context, limit: int, output_format: str) -> None:
    """List the input that was refused, retry it, or discard it."""
    if not context.invoked_subcommand:
        print_rows(
            api_client.admin_request("dead-letters/list", limit=limit), output_format, "No dead letters."
        )


@command.command()
@ids_argument
@click.option("--timezone", metavar="ZONE", help="For times that a tool wrote with no offset.")
def retry(ids: tuple[int, ...], timezone: str | None) -> None:
    """Read these dead letters, or all, again. Exits with 1 if any is still refused."""
    done = api_client.admin_request("dead-letters/retry", ids=ids or None, timezone=timezone)
    click.echo(f"Stored {done['stored']:,}; {done['refused']:,} still refused.")
    for reason, count in done["reasons"].items():
        click.echo(f"{count:7,}  {printable(reason)}")
    if done["refused"]:
        raise SystemExit(1)


@command.command()
@ids_argument
@options.yes
def discard(ids: tuple[int, ...], yes: bool) -> None:
    """Erase these dead letters, or all."""
    if not ids and not yes:
        click.confirm("Erase every dead letter?", abort=True)
    click.echo(
        f"Discarded {api_client.admin_request('dead-letters/discard', ids=ids or None)['discarded']:,}."
    )
