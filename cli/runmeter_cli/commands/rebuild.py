import click

from runmeter_cli import api_client


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--all", "every", is_flag=True, help="Every run.")
def command(runs: tuple[str, ...], every: bool) -> None:
    """Work out runs' statuses, steps and meters afresh from their stored events."""
    if bool(runs) == every:
        raise click.UsageError("give either runs, or --all")
    run_ids = None if every else [api_client.find_run(run, "admin")["run_id"] for run in runs]
    done = api_client.admin_request("rebuild", run_ids=run_ids)
    click.echo(f"Rebuilt {done['rebuilt']:,} run(s).")
    if done["skipped"]:
        click.echo(
            f"Left {done['skipped']:,} as they were, since some of their events are erased or expired."
        )
