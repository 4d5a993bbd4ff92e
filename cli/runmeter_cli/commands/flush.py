import click

from runmeter_common.settings import Settings


@click.command()
def command() -> None:
    """Ship what earlier processes left in the spool.

    Only events recorded for the present RUNMETER_URL or RUNMETER_KAFKA are sent.
    """
    from runmeter._delivery import disk_usage, segments
    from runmeter_cli import spools

    settings = Settings.load()
    uploader = spools.empty(settings)
    click.echo(f"Shipped {uploader.events_adopted:,} events to {settings.destination}.")
    for path, cause in uploader.unreadable.items():
        click.echo(f"{path} cannot be read: {cause}.", err=True)
    if busy := len(set(segments.listing(uploader.folder)).difference(uploader.unreadable)):
        click.echo(f"{busy} spool files are in use by running processes, which will ship them.", err=True)
    if kept := spools.describe_set_aside(uploader.folder):
        click.echo(f"{kept}.", err=True)
    for folder, destination in spools.of_home(settings).items():
        if folder != uploader.folder and (size := disk_usage.count(folder)):
            click.echo(
                f"About {size:,} bytes wait for {destination}. "
                "To ship them, run this again with RUNMETER_URL or RUNMETER_KAFKA set to it.",
                err=True,
            )
