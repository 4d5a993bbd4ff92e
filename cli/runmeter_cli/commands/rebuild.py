import click

from runmeter_cli import admin


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--all", "every", is_flag=True, help="Every run.")
def command(runs: tuple[str, ...], every: bool) -> None:
    """Work out runs' statuses, steps and meters afresh from their stored events."""
    if bool(runs) == every:
        raise click.UsageError("give either runs, or --all")
    done = admin.order("rebuild", run_ids=None if every else [admin.find_run(run)["run_id"] for run in runs])
    click.echo(f"Rebuilt {done['rebuilt']:,} run(s).")
    if done["skipped"]:
        click.echo(
            f"Left {done['skipped']:,} as they were, since some of their events are erased or expired."
        )
