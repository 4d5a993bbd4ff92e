"""Hide passwords and tokens, and leave keys and ordinary data alone. docs/security.md gives the rules."""

from typing import Any

import msgspec

from runmeter_schemas.masking.environment import environment_secrets, hide
from runmeter_schemas.masking.fields import MASKERS, mask_event
from runmeter_schemas.masking.lines import LineMasker
from runmeter_schemas.masking.names import Secrecy, secrecy_of, secrecy_within
from runmeter_schemas.masking.signs import SUSPECT_PATTERN, may_hold_secret, suspect_positions
from runmeter_schemas.masking.spans import MASK
from runmeter_schemas.masking.text import (
    mask,
    mask_bytes,
    mask_command,
    mask_json,
    mask_name,
    mask_pieces,
    mask_record,
)

__all__ = [
    "MASK",
    "MASKERS",
    "SUSPECT_PATTERN",
    "LineMasker",
    "environment_secrets",
    "hide",
    "is_secret_name",
    "mask",
    "mask_bytes",
    "mask_command",
    "mask_event",
    "mask_json",
    "mask_name",
    "mask_pieces",
    "mask_record",
    "mask_value",
    "may_hold_secret",
    "secrecy_within",
    "suspect_positions",
]


def is_secret_name(name: str) -> bool:
    return secrecy_of(name) >= Secrecy.LIKELY


def mask_value(value: Any) -> Any:
    written = msgspec.json.Encoder(decimal_format="number").encode(value).decode()
    return value if (masked := mask_json(written)) == written else msgspec.json.decode(masked)
