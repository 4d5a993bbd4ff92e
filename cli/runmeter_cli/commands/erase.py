import click

from runmeter_cli import admin


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option(
    "--record",
    "fields",
    multiple=True,
    metavar="FIELD=VALUE",
    help="Erase the changes of a record instead. Repeat it for a key of several fields.",
)
@click.option("--object", "object_name", metavar="NAME", help="With --record: only changes of this object.")
@click.option("--anywhere", is_flag=True, help="With --record: all that `runmeter changes` finds for it.")
@admin.yes_option
def command(
    runs: tuple[str, ...], fields: tuple[str, ...], object_name: str | None, anywhere: bool, yes: bool
) -> None:
    """Erase runs, or one record's changes, for good.

    \b
    runmeter erase 9f2c41d0
    runmeter erase --object invoice_updates --record id=123
    """
    if bool(runs) == bool(fields) or (runs and (object_name or anywhere)):
        raise click.UsageError("give either runs, or --record FIELD=VALUE")
    if runs:
        _erase_runs(runs, yes)
    elif all("=" in field for field in fields):
        values = dict(field.split("=", 1) for field in fields)
        _erase_record(yes, fields=values, object=object_name, anywhere=anywhere)
    else:
        raise click.UsageError("--record must look like id=123")


def _erase_runs(runs: tuple[str, ...], yes: bool) -> None:
    run_ids = sorted(set(map(admin.full_run_id, runs)))
    if not yes:
        click.confirm(f"Erase {', '.join(map(ascii, run_ids))}? This cannot be undone", abort=True)
    click.echo(f"Erased {admin.order('erase', run_ids=run_ids)['erased']:,} run(s).")


def _erase_record(yes: bool, **record: object) -> None:
    if not yes:
        count = admin.order("erase-record", count_only=True, **record)["changes"]
        click.confirm(f"Erase {count:,} change(s), and any dead letter that holds the record?", abort=True)
    done = admin.order("erase-record", **record)
    click.echo(f"Erased {done['changes']:,} change(s).")
    if near := done["near_matches"]:
        click.echo(
            f"{near:,} more have the value in a nested field or a list, or spelt another way. "
            "`runmeter changes` shows them, and --anywhere erases them."
        )
