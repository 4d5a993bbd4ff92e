import click
import msgspec

from runmeter_cli.queries import ask
from runmeter_common import http_client
from runmeter_common.settings import Settings


@click.command()
@click.argument("incidents", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every incident that is open now.")
def command(incidents: tuple[str, ...], everything: bool) -> None:
    """Close incidents that `status` lists. If a job goes wrong again, that is a new incident."""
    if everything == bool(incidents):
        raise click.UsageError("give the ids that `runmeter status` shows, or --all")
    ids = list(incidents) or [row["id"] for row in ask("open_incidents") if row["id"] != "lag"]
    answer = http_client.request(
        Settings.load(), "admin", "/api/v1/dismiss", body=msgspec.json.encode({"ids": ids})
    )
    click.echo(f"Dismissed {answer['dismissed']}.")
