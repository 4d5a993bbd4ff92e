"""Print rows for people or for programs."""

import re
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import click
import msgspec

from runmeter_common.formatting import write_csv

format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "json", "csv"]),
    default="table",
    help="json is one array of objects.",
)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(value: object) -> str:
    """Text that cannot steer the terminal."""
    return "" if value is None else _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", str(value))


def print_rows(rows: Sequence[Mapping[str, Any]], output_format: str, empty: str = "No rows.") -> None:
    if output_format == "json":
        click.echo(msgspec.json.encode(rows))
    elif not rows:
        click.echo(empty, err=True)
    elif output_format == "csv":
        write_csv(rows, sys.stdout)
    else:
        _print_table(rows)


def _print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    lines = [list(rows[0]), *(row.values() for row in rows)]
    cells = [[printable(value).replace("\n", "\\n") for value in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(isinstance(row[name], int | float) for row in rows) for name in rows[0]]
    for number, line in enumerate(cells):
        padded = (
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(line, widths, numeric, strict=True)
        )
        click.secho("  ".join(padded).rstrip(), bold=True if number == 0 else None)


def local_time(iso: str | None, precision: str = "seconds") -> str:
    if iso is None:
        return ""
    return msgspec.convert(iso, datetime).astimezone().replace(tzinfo=None).isoformat(" ", precision)
