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
@admin.yes_option
def command(runs: tuple[str, ...], fields: tuple[str, ...], object_name: str | None, yes: bool) -> None:
    """Erase runs, or one record's changes, for good.

    \b
    runmeter erase 9f2c41d0
    runmeter erase --object invoice_updates --record id=123
    """
    if bool(runs) == bool(fields) or (object_name and runs):
        raise click.UsageError("give either runs, or --record FIELD=VALUE")
    if runs:
        _erase_runs(runs, yes)
    elif all("=" in field for field in fields):
        _erase_record(dict(field.split("=", 1) for field in fields), object_name, yes)
    else:
        raise click.UsageError("--record must look like id=123")


def _erase_runs(runs: tuple[str, ...], yes: bool) -> None:
    run_ids = sorted(set(map(admin.full_run_id, runs)))
    if not yes:
        click.confirm(f"Erase {', '.join(map(ascii, run_ids))}? This cannot be undone", abort=True)
    click.echo(f"Erased {admin.order('erase', run_ids=run_ids)['erased']:,} run(s).")


def _erase_record(fields: dict[str, str], object_name: str | None, yes: bool) -> None:
    if not yes:
        count = admin.order("erase-record", fields=fields, object=object_name, count_only=True)["changes"]
        click.confirm(f"Erase {count:,} change(s), and any dead letter that holds the record?", abort=True)
    click.echo(
        f"Erased {admin.order('erase-record', fields=fields, object=object_name)['changes']:,} change(s)."
    )
