import click

from runmeter_cli import api_client
from runmeter_cli.browser import open_if_at_a_desktop
from runmeter_common.settings import Settings


@click.command()
def command() -> None:
    """Open the dashboard, signed in. The link that it prints works once, within 15 minutes."""
    link = Settings.load().url + api_client.get("sign-in-link")["path"]
    click.echo(link)
    open_if_at_a_desktop(link)
