"""Identities derived from content. They are stored, so the same input must give them forever."""

import re

from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from runmeter_schemas.limits import MAX_ID_BYTES

SEPARATOR = "\x1f"
RANDOM_ID = r"[0-9a-f]{32}|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"


def content_id(*parts: str) -> str:
    """A run id for a tool's own key."""
    return xxh3_128_hexdigest(SEPARATOR.join(parts).encode(errors="surrogatepass"))


def content_number(*parts: str) -> int:
    """A `seq` or `part` for an event that has no number of its own."""
    return xxh3_64_intdigest(SEPARATOR.join(parts).encode(errors="surrogatepass")) >> 1


def is_random_id(run_id: str) -> bool:
    """Whether it is 32 hex digits or a UUID, which no two runs have by accident."""
    return re.fullmatch(RANDOM_ID, run_id) is not None


def derived_id(run_id: str, difference: str) -> str:
    """The id of a second run that was sent with the id of another."""
    derived = f"{run_id}~{difference}"
    return derived if len(derived.encode()) <= MAX_ID_BYTES else f"{run_id[:50]}~{content_id(derived)}"
