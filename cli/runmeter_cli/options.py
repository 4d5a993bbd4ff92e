"""Options that several server commands share."""

import click

from runmeter.settings import DEFAULT_PORT, SettingError, Settings

host = click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
port = click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    help="0 takes any free one.",
)
kafka = click.option("--kafka", metavar="HOST:PORT", help="Bootstrap servers; RUNMETER_KAFKA by default.")
clickhouse = click.option(
    "--clickhouse",
    metavar="URL",
    help="A ClickHouse server. Give a URL with a password as RUNMETER_CLICKHOUSE, out of the process list.",
)


def server_settings(kafka: str | None, clickhouse: str | None) -> Settings:
    given = {"KAFKA": kafka, "CLICKHOUSE": clickhouse}
    settings = Settings.load().override(**{name: value for name, value in given.items() if value})
    if (servers := settings.get("KAFKA")) and "/" in servers:
        raise SettingError("the Kafka address must look like host:9092, or several with commas between")
    return settings
