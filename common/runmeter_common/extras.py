"""The libraries that the base install leaves out."""

import importlib
from typing import Literal

from runmeter_common.settings import SettingError

_LIBRARIES = {"kafka": "confluent_kafka", "avro": "fastavro"}


def require(extra: Literal["kafka", "avro"]) -> None:
    """Import the library that a setting calls for, or raise a SettingError that says how to install it."""
    try:
        importlib.import_module(_LIBRARIES[extra])
    except ModuleNotFoundError as error:
        raise SettingError(f"{extra.title()} needs {how_to_install(extra)}") from error


def how_to_install(extra: str) -> str:
    return f"the `{extra}` extra: in a checkout of runmeter, run pip install '.[{extra}]'"
