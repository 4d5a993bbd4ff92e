"""Identities derived from content. They are stored, so the same input must give them forever."""

from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

SEPARATOR = "\x1f"


def content_id(*parts: str) -> str:
    """A run id for a tool's own key."""
    return xxh3_128_hexdigest(SEPARATOR.join(parts).encode(errors="surrogatepass"))


def content_number(*parts: str) -> int:
    """A `seq` or `part` for an event that has no number of its own."""
    return xxh3_64_intdigest(SEPARATOR.join(parts).encode(errors="surrogatepass")) >> 1
