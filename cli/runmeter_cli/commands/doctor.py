import click
import msgspec

from runmeter_cli.output import format_option, print_rows
from runmeter_common.settings import Settings


@click.command()
@format_option
def command(output_format: str) -> None:
    """Check settings, spool, server, Kafka, ClickHouse and migrations. Exits with 1 on a problem."""
    from runmeter_cli.doctor import check_all

    findings = list(check_all(Settings.load()))
    print_rows(msgspec.to_builtins(findings), output_format)
    if any(finding.status == "problem" for finding in findings):
        raise SystemExit(1)
