"""Limits on input. Past them it is refused with a reason; docs/events.md lists them."""

MAX_MESSAGE_BYTES = 900_000  # fits Kafka's default of 1 MB with its key and headers
MAX_REQUEST_BYTES = 32 * 2**20  # an HTTP body, after decompression
MAX_REQUEST_ITEMS = 500_000  # messages or flat events in one body
MAX_TEXT_BYTES = 128_000  # a text of this size fits a message however JSON escapes it
MAX_ID_BYTES = 256
MAX_NAME_BYTES = 4096
MAX_JSON_DEPTH = 900  # what every supported Python can still decode
MIN_TS = 86_400 * 10**6  # 2 January 1970: anything earlier is an unset clock or the wrong unit
MAX_TS = 7_258_118_400 * 10**6  # the year 2200
MAX_DURATION_US = 10 * 365 * 86_400 * 10**6

_NOT_NAMES = {
    "id": MAX_ID_BYTES,
    "details": MAX_TEXT_BYTES,
    "bands": MAX_TEXT_BYTES,
    "message": MAX_MESSAGE_BYTES,
    "data": MAX_MESSAGE_BYTES,
}


def max_bytes(field: str) -> int:
    """The limit of a text field of a header or an event."""
    return _NOT_NAMES.get(field, MAX_NAME_BYTES)
