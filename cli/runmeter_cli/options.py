"""Options that the commands which serve or change the store share."""

import os
import sys

import click

from runmeter_common.settings import DEFAULT_PORT, PREFIX, SettingError, Settings

host = click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
port = click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    help="0 takes any free one.",
)
yes = click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
kafka = click.option("--kafka", metavar="HOST:PORT", help="Bootstrap servers; RUNMETER_KAFKA by default.")
clickhouse = click.option(
    "--clickhouse",
    metavar="URL",
    help="A ClickHouse server; RUNMETER_CLICKHOUSE by default, which is the place for a URL with a password.",
)


def server_settings(kafka: str | None, clickhouse: str | None) -> Settings:
    if clickhouse and ("@" in clickhouse or "password=" in clickhouse):
        _restart_without(clickhouse)
    given = {"KAFKA": kafka, "CLICKHOUSE": clickhouse}
    settings = Settings.load().override(**{name: value for name, value in given.items() if value})
    if "/" in (settings.kafka_servers or ""):
        raise SettingError("the Kafka address must look like host:9092, or several with commas between")
    return settings


def _restart_without(url: str) -> None:
    """Every user of the machine can read a process's arguments, so move the URL to its environment."""
    arguments = [word for word in sys.orig_argv if word not in ("--clickhouse", url, f"--clickhouse={url}")]
    if arguments != sys.orig_argv and os.name == "posix":
        os.execve(
            sys.executable, [sys.executable, *arguments[1:]], {**os.environ, f"{PREFIX}CLICKHOUSE": url}
        )
