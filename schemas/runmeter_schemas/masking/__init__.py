"""Hide passwords and tokens, and leave keys and ordinary data alone."""

from runmeter_schemas.masking.environment import environment_secrets, hide
from runmeter_schemas.masking.text import (
    MASK,
    is_secret_name,
    mask,
    mask_bytes,
    mask_value,
    may_hold_secret,
    suspect_positions,
)

__all__ = [
    "MASK",
    "environment_secrets",
    "hide",
    "is_secret_name",
    "mask",
    "mask_bytes",
    "mask_value",
    "may_hold_secret",
    "suspect_positions",
]
