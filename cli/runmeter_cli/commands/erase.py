import click

from runmeter_cli import api_client, options
from runmeter_cli.output import local_time, printable

_NAMES_SHOWN = 10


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
@options.yes
def command(
    runs: tuple[str, ...], fields: tuple[str, ...], object_name: str | None, anywhere: bool, yes: bool
) -> None:
    """Erase runs with their child runs, or one record's changes, for good.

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


def _erase_runs(texts: tuple[str, ...], yes: bool) -> None:
    runs = {run["run_id"]: run for run in (api_client.find_run(text, "admin") for text in texts)}
    for run in runs.values():
        job, began = run["job"] or "an unnamed job", local_time(run["started_at"] or run["first_seen_at"])
        click.echo(printable(f"Run {run['run_id']} of {job}, {began}, {run['status']}"))
    below = api_client.admin_request("erase", run_ids=list(runs), count_only=True)
    if below["descendants"]:
        jobs = _some([job or "an unnamed job" for job in below["jobs"]], len(below["jobs"]))
        click.echo(f"With {below['descendants']:,} child run(s), at every depth, of {jobs}")
    if not yes:
        click.confirm(f"Erase {len(runs) + below['descendants']:,} run(s)? This cannot be undone", abort=True)
    click.echo(
        f"Erased {api_client.admin_request('erase', run_ids=list(runs), for_good=True)['erased']:,} run(s)."
    )


def _erase_record(yes: bool, **record: object) -> None:
    if not yes:
        count = api_client.admin_request("erase-record", count_only=True, **record)["changes"]
        click.confirm(f"Erase {count:,} change(s), and every copy of the record?", abort=True)
    done = api_client.admin_request("erase-record", **record)
    click.echo(f"Erased {done['changes']:,} change(s).")
    if near := done["near_matches"]:
        click.echo(
            f"{near:,} more have the value in a nested field or a list, or spelt another way. "
            "`runmeter changes` shows them, and --anywhere erases them."
        )
    if left := done.get("mentions"):
        click.echo(
            f"The value is still in {left['log_lines']:,} log line(s) and {left['others']:,} other text(s) "
            f"that jobs wrote themselves, in the run(s) {_some(left['run_ids'], left['runs'])}. "
            "`runmeter erase RUN` erases a whole run, and `runmeter retention logs=DAYS` all older log lines."
        )


def _some(names: list[str], total: int) -> str:
    shown = names[:_NAMES_SHOWN]
    return printable(", ".join(shown)) + (f" and {total - len(shown):,} more" if total > len(shown) else "")
