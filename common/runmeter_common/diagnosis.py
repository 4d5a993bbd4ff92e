from typing import Literal

from msgspec import Struct


class Diagnosis(Struct):
    """One line of `runmeter doctor`."""

    check: str
    status: Literal["ok", "warning", "problem"]
    detail: str
