"""The libraries that the base install leaves out."""

import importlib

from runmeter_common.settings import SettingError, Settings


class MissingExtra(SettingError):
    """Its message gives the command that installs it."""

    def __init__(self, needed_by: str, extra: str) -> None:
        super().__init__(
            f"{needed_by} needs the `{extra}` extra: in a checkout of runmeter, run pip install '.[{extra}]'"
        )


def require_for(settings: Settings) -> None:
    """Import the libraries that sending with these settings needs, or raise one MissingExtra for all."""
    missing = {}
    for is_needed, setting, extra, library in (
        (settings.kafka_servers, "RUNMETER_KAFKA", "kafka", "confluent_kafka"),
        (settings.forgiving("FORMAT").format == "avro", "RUNMETER_FORMAT=avro", "avro", "fastavro"),
    ):
        try:
            if is_needed:
                importlib.import_module(library)
        except ModuleNotFoundError:
            missing[setting] = extra
    if missing:
        raise MissingExtra(" with ".join(missing), ",".join(missing.values()))
