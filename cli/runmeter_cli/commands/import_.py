import itertools
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from runmeter_cli.output import print_rows, printable
from runmeter_common.settings import Settings
from runmeter_schemas.masking import mask

if TYPE_CHECKING:
    from runmeter_sources.importing.session import Tally

MAX_WARNINGS = 50


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="PATH|DB_URL...")
@click.option("--timezone", metavar="ZONE", help="The zone of times with no offset, such as Europe/Paris.")
@click.option(
    "--replace", is_flag=True, help="First erase the runs that the input names. Give all their files."
)
@click.option(
    "--follow", is_flag=True, help="Keep reading as files and tables grow, and resume after a restart."
)
@click.option(
    "--table", "tables", multiple=True, metavar="NAME", help="Read only this table or view of a database."
)
@click.option("--day-first/--month-first", default=None, help="How to read a date such as 01/02/2027.")
@click.option(
    "--encoding", help="The files' encoding, if it is not UTF-8, UTF-16, ISO-8859-15 or Windows-1252."
)
@click.option("--format", "output_format", type=click.Choice(["text", "json"]), default="text")
def command(
    inputs: tuple[str, ...],
    timezone: str | None,
    replace: bool,
    follow: bool,
    tables: tuple[str, ...],
    day_first: bool | None,
    encoding: str | None,
    output_format: str,
) -> None:
    """Read the logs of Talend, Apache Hop, REDCap Custodian, OpenWFEru and OpenLineage.

    Takes files, folders, gzip, - for standard input, and database URLs such as
    mysql://user:password@host/amc. Importing the same rows again counts nothing twice.
    """
    from runmeter_sources.importing.inputs import STDIN, follow_all, read_all
    from runmeter_sources.importing.session import Options, ZoneClash
    from runmeter_sources.importing.shipping import Eraser, Shipper

    options = Options(Settings.load(), timezone, day_first, encoding, tables, follow)
    if timezone:
        _ = options.zone_of("").canonical
    if encoding:
        try:
            "a".encode(encoding)
        except LookupError as error:
            raise click.BadParameter(str(error), param_hint="--encoding") from error
    if replace and any(name in (STDIN, "/dev/stdin") or _is_pipe(name) for name in inputs):
        raise click.UsageError("--replace reads its input twice, so it cannot read standard input or a pipe")
    if follow and (replace or (STDIN in inputs and len(inputs) > 1)):
        raise click.UsageError("--follow goes neither with --replace nor with both standard input and files")
    if replace:
        eraser = Eraser(options)
        with _progress("Finding the runs to replace", eraser.tally):
            read_all(eraser, inputs)
        if eraser.tally.failed:
            raise click.ClickException(f"{printable(eraser.tally.failed[0])}. Nothing was erased.")
        eraser.erase()
    shipper = Shipper(options, _warner(limit=None if follow else MAX_WARNINGS))
    try:
        if follow:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt), _progress("Following", shipper.tally):
                follow_all(shipper, inputs)
        else:
            with _progress("Importing", shipper.tally):
                read_all(shipper, inputs)
    except ZoneClash as clash:
        raise click.ClickException(f"the import was refused: {clash} with all of that run's files") from clash
    sys.exit(_summarise(shipper.tally, output_format))


def _is_pipe(name: str) -> bool:
    try:
        return Path(name).is_fifo()
    except OSError:  # a database URL can be too long for a path
        return False


def _warner(limit: int | None) -> Callable[[str], None]:
    numbers = itertools.count(1)

    def warn(text: str) -> None:
        number = next(numbers)
        if limit is None or number <= limit:
            click.echo(printable(mask(text)), file=sys.stderr)
        elif number == limit + 1:
            click.echo("More was refused than is shown here: see the dead_letters view.", file=sys.stderr)

    return warn


@contextmanager
def _progress(title: str, tally: "Tally") -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live

    def line() -> str:
        return f"{title}: {tally.accepted + tally.refused:,} rows, {tally.bytes_read / 1e6:,.0f} MB"

    with Live(get_renderable=line, console=Console(stderr=True, highlight=False), transient=True):
        yield


def _summarise(tally: "Tally", output_format: str) -> int:
    from runmeter_sources.recognise import UNDERSTOOD
    from runmeter_sources.translation import TITLES

    read = tally.accepted + tally.refused
    nothing_known = bool(tally.skipped) and not read
    if tally.skipped:
        names = ", ".join(tally.skipped[:5]) + (" and more" if len(tally.skipped) > 5 else "")
        click.echo(printable(f"Skipped {len(tally.skipped):,} in no known form: {names}"), err=True)
    if tally.unrecognised or nothing_known:
        click.echo(UNDERSTOOD, err=True)
    if output_format == "json":
        zones = {source: zone.name for source, zone in tally.zones.items()}
        counts = {"read": read, "accepted": tally.accepted, "refused": tally.refused}
        print_rows([{**counts, "sources": sorted(tally.sources), "timezones": zones}], "json")
    else:
        click.echo(f"{read:,} rows read, {tally.accepted:,} accepted, {tally.refused:,} refused.")
        for source, zone in tally.zones.items():
            click.echo(f"{TITLES[source]}'s times with no offset were read as {zone.name} ({zone.why}).")
    return int(bool(tally.refused or tally.failed or nothing_known))
