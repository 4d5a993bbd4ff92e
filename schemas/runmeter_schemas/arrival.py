from msgspec import Struct


class Arrival(Struct, frozen=True, gc=False):
    """Where and when a payload came in."""

    origin: str  # for people: a topic, partition and offset, or a request and a position in it
    key: str  # the same when this delivery is repeated, different for an identical payload sent anew
    at: int  # microseconds since 1970
    timezone: str | None = None  # asked for by the sender, for times with no offset
    position: int = 0  # in its request or partition
