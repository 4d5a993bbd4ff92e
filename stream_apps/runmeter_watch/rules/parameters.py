"""Which work a run did, going by its parameters."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from runmeter_watch.runs import RunFacts, fits

_NOMINAL_TIME = "nominalStartTime"
# By source: what runmeter or the tool adds, whatever the job's author declares.
_ADDED = {"exec": ("command",), "openlineage": (_NOMINAL_TIME, "nominalEndTime")}


class Parameters(NamedTuple):
    declared: str  # such as "customer=A, day=2027-01-04", in the order of their names
    nominal_time: str | None  # the time that a scheduler ran it for

    @property
    def text(self) -> str:
        return self.declared or (f"{_NOMINAL_TIME}={self.nominal_time}" if self.nominal_time else "")


def parameters_of(run: RunFacts, patterns: Sequence[str]) -> Parameters:
    """Of the declared parameters, only those whose names fit one of the `patterns` count."""
    values, added = _values(run.parameters), _ADDED.get(run.source, ())
    names = (name for name in values if name not in added and fits(name, *patterns))
    declared = ", ".join(f"{name}={values[name]}" for name in sorted(names))
    return Parameters(declared, values.get(_NOMINAL_TIME) if _NOMINAL_TIME in added else None)


def _values(parameters: str | None) -> dict[str, str]:
    """As text, so that `--param day=4` is the same as `{"day": 4}`."""
    try:
        values = msgspec.json.decode(parameters or "{}", type=dict[str, Any] | None) or {}
        return {
            name: value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()
            for name, value in values.items()
        }
    except (msgspec.DecodeError, RecursionError):
        return {"params": str(parameters)}
