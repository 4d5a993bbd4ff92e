import shlex
import sys

import click

from runmeter_cli.output import format_option, print_rows, printable


@click.command()
@click.argument("run")
@click.argument("program", metavar="[-- COMMAND...]", nargs=-1)
@click.option(
    "--from",
    "from_entry",
    type=int,
    metavar="N",
    help="Go back to this entry: only the tasks that finished before it are skipped. 1 repeats them all.",
)
@click.option("--dry-run", is_flag=True, help="Show what would be skipped, and run nothing.")
@click.option("--reuse", metavar="TASK", multiple=True, help="If this task has changed, take its old result.")
@click.option("--rerun", metavar="TASK", multiple=True, help="If this task has changed, run it again.")
@format_option
def command(
    run: str,
    program: tuple[str, ...],
    from_entry: int | None,
    dry_run: bool,
    reuse: tuple[str, ...],
    rerun: tuple[str, ...],
    output_format: str,
) -> None:
    """Resume a failed Python job, skipping the tasks that finished.

    The task that failed runs again from its start, so its side effects can repeat. TASK may be a
    pattern, such as '*'. The exit code is the job's. No server is needed.
    """
    from runmeter._journal.errors import JournalError
    from runmeter._journal.replaying import replay

    try:
        done = replay(run, program or None, from_entry=from_entry, dry_run=dry_run, reuse=reuse, rerun=rerun)
    except JournalError as error:
        raise click.ClickException(printable(error)) from error
    if dry_run:
        rows = [{"step": step, "action": "skip" if skipped else "run"} for step, skipped in done.calls]
        print_rows(rows, output_format, "No task would be skipped.")
        words = [] if callable(done.command) else done.command
        click.echo(f"Would resume {done.replay_of} with: {printable(shlex.join(words))}", err=True)
        return
    click.echo(f"Run {done.run_id} replayed {done.replay_of} and exited with {done.exit_code}.", err=True)
    sys.exit(done.exit_code)
