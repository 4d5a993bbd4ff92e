import click

from runmeter_cli import api_client


@click.command()
@click.argument("incidents", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every incident that is open now.")
def command(incidents: tuple[str, ...], everything: bool) -> None:
    """Close incidents that `status` lists. If a job goes wrong again, that is a new incident."""
    if everything == bool(incidents):
        raise click.UsageError("give the ids that `runmeter status` shows, or --all")
    ids = list(incidents) or [row["id"] for row in api_client.query("open_incidents") if row["id"] != "lag"]
    answer = api_client.admin_request("dismiss", ids=ids)
    click.echo(f"Dismissed {answer['dismissed']}.")
