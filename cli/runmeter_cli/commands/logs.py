import time
from collections.abc import Iterator
from typing import Any

import click
import msgspec

from runmeter_cli import api_client, listing
from runmeter_cli.api_client import Row
from runmeter_cli.output import format_option, local_time, print_rows, printable
from runmeter_common.formatting import levels_from, traceback_of

PAGE = 50_000
POLL_S = 1
# How long a run that has ended may still be missing lines that are on their way.
STRAGGLER_POLLS = 5
COLUMNS = ("run_id", "step", "ts", "level", "message", "code", "channel", "data")
COLOURS = {"warning": "yellow", "error": "red", "critical": "red"}


@click.command()
@click.argument("run")
@listing.level_option
@click.option("--step", metavar="PATH", help="This step and those within it.")
@click.option("--tail", type=click.IntRange(1, 1_000_000), metavar="N", help="Only the last N lines.")
@click.option(
    "--follow", "-f", is_flag=True, help="Keep printing until the run ends. JSON is then one line each."
)
@format_option
def command(
    run: str, level: str | None, step: str | None, tail: int | None, follow: bool, output_format: str
) -> None:
    """Print what a run logged.

    RUN is a run's id or its first characters, or a job's name for its newest run.
    """
    if follow and output_format == "csv":
        raise click.UsageError("--follow prints text or JSON, not CSV")
    filters = {"run_id": api_client.find_run(run)["run_id"], "levels": levels_from(level), "step": step}
    if follow:
        pages = _follow(filters, tail)
    elif tail:
        pages = iter([api_client.query("run_logs", **filters, backwards=True, limit=tail)[::-1]])
    else:
        pages = _pages(filters)
    if output_format != "table" and not follow:
        return print_rows([_public(line) for page in pages for line in page], output_format, "No lines.")
    for page in filter(None, pages):
        spelled = (_text(line) if output_format == "table" else _json(line) for line in page)
        click.echo("\n".join(spelled))
    return None


def _pages(filters: dict[str, Any]) -> Iterator[list[Row]]:
    beyond = None
    while True:
        yield (page := api_client.query("run_logs", **filters, beyond=beyond, limit=PAGE))
        if len(page) < PAGE:
            return
        beyond = page[-1]["place"]


def _follow(filters: dict[str, Any], tail: int | None) -> Iterator[list[Row]]:
    """Each line once, even one that arrives after later ones: the run's count of lines tells of it."""
    seen: set[tuple[int, ...]] = set()
    newest = None
    polls_since_end = 0
    while True:
        run = api_client.find_run(filters["run_id"])
        stored = sum(row["lines"] for row in api_client.query("run_log_counts", **filters))
        fresh: list[Row] = []
        for received_since in (newest, None):
            if len(seen) < stored:
                for page in _pages(filters | {"received_since": received_since}):
                    fresh += (line for line in page if tuple(line["place"]) not in seen)
                    seen.update(tuple(line["place"]) for line in page)
        yield fresh[-tail:] if tail else fresh
        newest, tail = fresh[-1]["received_at"] if fresh else newest, None
        polls_since_end += run["status"] != "running"
        missing = (run["events_expected"] or 0) - run["events_dropped"] > run["events_received"]
        if polls_since_end > (STRAGGLER_POLLS if missing else 0):
            if run["status"] == "lost":
                click.echo("The run is lost: it stopped reporting before it ended.", err=True)
            return
        time.sleep(POLL_S)


def _public(line: Row) -> Row:
    return {name: line[name] for name in COLUMNS}


def _json(line: Row) -> str:
    return msgspec.json.encode(_public(line)).decode()


def _text(line: Row) -> str:
    level = click.style(f"{line['level']:<8}", fg=COLOURS.get(line["level"]))
    step = f"[{line['step']}] " if line["step"] else ""
    text = "\n".join(filter(None, [step + line["message"], traceback_of(line["data"])]))
    return f"{local_time(line['ts'], 'milliseconds')} {level} " + printable(text).replace("\n", "\n    ")
