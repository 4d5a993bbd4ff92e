"""Hide passwords and tokens, and leave keys and ordinary data alone. docs/security.md gives the rules."""

from runmeter_schemas.masking.environment import environment_secrets, hide
from runmeter_schemas.masking.fields import MASKERS, mask_event
from runmeter_schemas.masking.lines import LineMasker
from runmeter_schemas.masking.names import secrecy_within
from runmeter_schemas.masking.signs import SUSPECT_PATTERN, suspect_positions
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
    "mask",
    "mask_bytes",
    "mask_command",
    "mask_event",
    "mask_json",
    "mask_name",
    "mask_pieces",
    "mask_record",
    "secrecy_within",
    "suspect_positions",
]
