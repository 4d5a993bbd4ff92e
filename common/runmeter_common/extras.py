"""The libraries that the base install leaves out."""

import importlib

from runmeter_common.settings import SettingError, Settings


class MissingExtra(SettingError):
    """Its message gives the command that installs it."""

    def __init__(self, needed_by: str, extra: str) -> None:
        super().__init__(
            f"{needed_by} needs the `{extra}` extra: in a checkout of runmeter, run pip install '.[{extra}]'"
        )


_NEEDS = {"kafka": ("RUNMETER_KAFKA", "confluent_kafka"), "avro": ("RUNMETER_FORMAT=avro", "fastavro")}


def require(*extras: str) -> None:
    """Import the libraries of `kafka` or `avro`, or raise one MissingExtra for all that are missing."""
    missing = []
    for extra in extras:
        try:
            importlib.import_module(_NEEDS[extra][1])
        except ModuleNotFoundError:
            missing.append(extra)
    if missing:
        raise MissingExtra(" with ".join(_NEEDS[extra][0] for extra in missing), ",".join(missing))


def require_for(settings: Settings) -> None:
    """All that sending with these settings needs."""
    wanted = {"kafka": settings.kafka_servers, "avro": settings.forgiving("FORMAT").format == "avro"}
    require(*filter(wanted.get, wanted))
