from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

import click
import msgspec

from runmeter_cli import api_client
from runmeter_cli.output import format_option, print_rows, printable
from runmeter_common.http_client import ServerError
from runmeter_common.settings import Settings
from runmeter_sources.openwferu.call_states import call_state

if TYPE_CHECKING:  # the client is slow to load, and `runmeter --help` loads this module
    from runmeter._journal.browsing import EntryView

_PAGE = 20_000


@click.command()
@click.argument("run")
@click.option("--at", type=int, metavar="N", help="Show the state of every call just after this entry.")
@format_option
def command(run: str, at: int | None, output_format: str) -> None:
    """List the entries of a run's journal, and its last error.

    A journal on this machine needs no server. For any other, the server has its outline, without results.
    """
    from runmeter._journal import browsing

    views = _views(run)
    if at is None:
        error = browsing.last_error(views)
        print_rows([_entry_row(view, view is error, output_format) for view in views], output_format)
        if error and output_format == "table":
            click.secho(f"\nLast error, at entry {error.entry}: {printable(error.message)}", bold=True)
            click.echo(textwrap.indent(printable(error.traceback), "  "), nl=False)
    elif 1 <= at <= views[-1].entry:
        rows = [
            {
                "step": view.step,
                "state": view.state,
                "since_entry": view.entry,
                **_outcome(view, output_format),
            }
            for view in browsing.state_at(views, at)
        ]
        print_rows(rows, output_format, "No task had started.")
    else:
        raise click.ClickException(f"the journal has entries 1 to {views[-1].entry}, and no entry {at}")


def _views(run: str) -> list[EntryView]:
    from runmeter._journal import browsing, folder
    from runmeter._journal.errors import JournalError

    home = folder.folder_for(Settings.load())
    try:
        if path := folder.find(home, run) or folder.find_beneath(home, run):
            return list(browsing.from_file(folder.read(path)))
        rows = _outline(api_client.find_run(run)["run_id"])
        return [msgspec.structs.replace(browsing.from_outline(row), **call_state(row)) for row in rows]
    except JournalError as error:
        raise click.ClickException(printable(error)) from error
    except ServerError as error:
        raise ServerError(f"no journal of run {run} is in {home}, and {error}", error.status) from error


def _outline(run_id: str) -> list[api_client.Row]:
    rows = page = api_client.query("journal_entries", run_id=run_id, after=0, limit=_PAGE)
    while len(page) == _PAGE:
        page = api_client.query("journal_entries", run_id=run_id, after=rows[-1]["entry"], limit=_PAGE)
        rows += page
    if not rows:
        raise click.ClickException(f"run {printable(run_id)} has no journal: it called no task")
    return rows


def _entry_row(view: EntryView, is_last_error: bool, output_format: str) -> dict[str, Any]:
    row = {"entry": view.entry, "ts": view.ts, "type": view.type, "step": view.step}
    if output_format != "table":
        return (
            row | _outcome(view, output_format) | {"last_error": is_last_error, "traceback": view.traceback}
        )
    row["ts"] = f"{view.ts.astimezone():%Y-%m-%d %H:%M:%S.%f}"[:-3]
    return {"": "!" if is_last_error else ""} | row | _outcome(view, output_format)


def _outcome(view: EntryView, output_format: str) -> dict[str, Any]:
    if output_format == "table":
        return {"result or message": view.preview()}
    result = view.masked_result
    return {
        "result": result and (msgspec.Raw(result) if output_format == "json" else result),
        "message": view.message,
    }
