from msgspec import Struct


class Arrival(Struct, frozen=True, gc=False):
    """Where and when a payload came in."""

    origin: str  # for people: a topic, partition and offset, or a request and a position in it
    # The same when this delivery is repeated, and different for an identical payload sent anew.
    # Empty for a tool's rows that are to be known by their content alone.
    key: str
    at: int  # microseconds since 1970
    timezone: str | None = None  # asked for by the sender, for times with no offset
    position: int = 0  # in its request or partition
    # How many payloads like it came before it in its request. None if `key` identifies it, whatever it holds.
    occurrence: int | None = None
