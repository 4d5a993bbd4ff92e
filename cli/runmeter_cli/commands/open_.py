import click

from runmeter.settings import Settings
from runmeter_cli import asking
from runmeter_cli.browser import open_if_at_a_desktop


@click.command()
def command() -> None:
    """Open the dashboard, signed in. The link that it prints works once, within 15 minutes."""
    link = Settings.load().url + asking.get("sign-in-link")["path"]
    click.echo(link)
    open_if_at_a_desktop(link)
