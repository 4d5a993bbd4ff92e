from typing import Literal

from msgspec import Struct


class Finding(Struct):
    """One line of `runmeter doctor`."""

    check: str
    status: Literal["ok", "warning", "problem"]
    detail: str
