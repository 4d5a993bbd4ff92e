import sys

import click

from runmeter_cli.output import format_option, print_rows
from runmeter_common import http_client
from runmeter_common.settings import Settings


@click.command()
@click.argument("query")
@format_option
def command(query: str, output_format: str) -> None:
    """Run a read-only query on the views. With QUERY as -, read it from standard input."""
    body = sys.stdin.buffer.read() if query == "-" else query.encode(errors="surrogateescape")
    rows = http_client.request(Settings.load(), "read", "/api/v1/sql", body=body, content_type="text/plain")
    print_rows(rows, output_format)
