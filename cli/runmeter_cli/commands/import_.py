import itertools
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from runmeter_cli.output import print_rows, printable
from runmeter_common.settings import Settings
from runmeter_schemas.masking import mask
from runmeter_sources.importing.session import Options, Tally, ZoneClash
from runmeter_sources.registry import SOURCES

MAX_WARNINGS = 50
PROGRESS_S = 0.25
CLEAR_LINE = "\r\x1b[K"
*_TITLES, _LAST_TITLE = (source.title for source in SOURCES.values())
HELP = f"""Read the logs of {", ".join(_TITLES)} and {_LAST_TITLE}.

Takes files, folders, gzip, - for standard input, and database URLs such as
mysql://user:password@host/amc. Importing the same rows again counts nothing twice.
"""


@click.command(help=HELP)
@click.argument("inputs", nargs=-1, required=True, metavar="PATH|DB_URL...")
@click.option(
    "--source", type=click.Choice(list(SOURCES)), help="Read only this tool's logs, if guessing is in doubt."
)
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
    source: str | None,
    timezone: str | None,
    replace: bool,
    follow: bool,
    tables: tuple[str, ...],
    day_first: bool | None,
    encoding: str | None,
    output_format: str,
) -> None:
    # These need the `import` extra.
    import stamina

    from runmeter_sources.importing.inputs import STDIN, follow_all, read_all
    from runmeter_sources.importing.sending import ErasingSession, SendingSession

    stamina.instrumentation.set_on_retry_hooks([])  # the session says when it tries again
    options = Options(Settings.load(), timezone, day_first, encoding, tables, follow, source)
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
        erasing = ErasingSession(options)
        with _progress("Finding the runs to replace", erasing.tally):
            read_all(erasing, inputs)
        if erasing.tally.failed:
            raise click.ClickException(f"{printable(erasing.tally.failed[0])}. Nothing was erased.")
        erasing.erase()
    session = SendingSession(options, _warner(limit=None if follow else MAX_WARNINGS))
    try:
        if follow:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt), _progress("Following", session.tally):
                follow_all(session, inputs)
        else:
            with _progress("Importing", session.tally):
                read_all(session, inputs)
    except ZoneClash as clash:
        raise click.ClickException(f"the import was refused: {clash} with all of that run's files") from clash
    sys.exit(_summarise(session.tally, output_format))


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
            _say(printable(mask(text)))
        elif number == limit + 1:
            _say("More was refused than is shown here: see the dead_letters view.")

    return warn


@contextmanager
def _progress(title: str, tally: Tally) -> Iterator[None]:
    """On a terminal, keep a line with the counts so far."""
    done = threading.Event()

    def show() -> None:
        while not done.wait(PROGRESS_S):
            _say(
                f"{title}: {tally.accepted + tally.refused:,} rows, {tally.bytes_read / 1e6:,.0f} MB", end=""
            )
        _say("", end="")

    thread = threading.Thread(target=show if sys.stderr.isatty() else None)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _say(text: str, end: str = "\n") -> None:
    """Write to standard error, over the progress line if there is one."""
    click.echo((CLEAR_LINE if sys.stderr.isatty() else "") + text + end, err=True, nl=False)


def _understood() -> str:
    width = max(len(source.title) for source in SOURCES.values())
    return "\n".join(
        [
            "runmeter understands:",
            *(f"  {source.title:{width}}  {source.forms}" for source in SOURCES.values()),
            f"To name the tool, give --source with one of {', '.join(SOURCES)}.",
            "A file in an encoding such as EBCDIC needs --encoding.",
        ]
    )


def _summarise(tally: Tally, output_format: str) -> int:
    read = tally.accepted + tally.refused
    nothing_known = bool(tally.skipped) and not read
    if tally.skipped:
        names = ", ".join(tally.skipped[:5]) + (" and more" if len(tally.skipped) > 5 else "")
        click.echo(printable(f"Skipped {len(tally.skipped):,} in no known form: {names}"), err=True)
    if tally.unrecognised or nothing_known:
        click.echo(_understood(), err=True)
    if output_format == "json":
        zones = {source: zone.name for source, zone in tally.zones.items()}
        counts = {"read": read, "accepted": tally.accepted, "refused": tally.refused}
        print_rows([{**counts, "sources": sorted(tally.sources), "timezones": zones}], "json")
    else:
        click.echo(f"{read:,} rows read, {tally.accepted:,} accepted, {tally.refused:,} refused.")
        for source, zone in tally.zones.items():
            click.echo(
                f"{SOURCES[source].title}'s times with no offset were read as {zone.name} ({zone.why})."
            )
    return int(bool(tally.refused or tally.failed or nothing_known))
