import click

from runmeter import segments
from runmeter.settings import Settings


@click.command()
def command() -> None:
    """Ship what earlier processes left in the spool.

    Only events recorded for the present RUNMETER_URL or RUNMETER_KAFKA are sent.
    """
    from runmeter.courier import Courier

    settings = Settings.load()
    folder = segments.folder_for(settings)
    courier = Courier(settings)
    if waiting := segments.listing(folder):
        courier.probe()
    paths = iter(waiting)
    while courier.ship_batch([], paths):
        pass
    click.echo(f"Shipped {courier.events_adopted:,} events to {settings.destination}.")
    if busy := sum(path.exists() and path.stat().st_size > 0 for path in waiting):
        click.echo(f"{busy} spool files are in use by running processes, which will ship them.", err=True)
    for note in folder.parent.glob(f"*/{segments.DESTINATION_FILE}"):
        if note.parent != folder and (size := segments.disk_usage(note.parent)):
            click.echo(
                f"About {size:,} bytes wait for {note.read_text(errors='replace')}. "
                "To ship them, run this again with RUNMETER_URL or RUNMETER_KAFKA set to it.",
                err=True,
            )
