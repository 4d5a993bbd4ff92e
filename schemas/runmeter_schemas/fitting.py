"""Make text and records of any size fit a message."""

from runmeter_schemas.limits import MAX_TEXT_BYTES

_MARKER_ROOM = 40


def clip(text: str, limit: int = MAX_TEXT_BYTES) -> str:
    """Keep both ends of a text that is over `limit` bytes, since a traceback's cause may be at either."""
    if len(text) * 4 <= limit:
        return text
    encoded = text.encode(errors="replace")
    if len(encoded) <= limit:
        return text
    kept = (limit - _MARKER_ROOM) // 2
    head, tail = (end.decode(errors="ignore") for end in (encoded[:kept], encoded[-kept:]))
    return f"{head} [{len(encoded) - 2 * kept:,} bytes cut] {tail}"


def record_pieces(record: str) -> list[str]:
    """A record's JSON text, in pieces that each fit a `summary` event."""
    return [record[start : start + MAX_TEXT_BYTES] for start in range(0, len(record), MAX_TEXT_BYTES)]
