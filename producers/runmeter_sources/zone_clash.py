"""A run that is stored in one time zone, and is then read in another."""

from msgspec.structs import replace

from runmeter_schemas.events import Event, Message
from runmeter_schemas.limits import MIN_TS
from runmeter_sources.parsing.zones import EPOCH, MICROSECOND, Zone, microseconds
from runmeter_sources.registry import SOURCES

# Takes the run's id, the zone in which it is stored, and the zone in which it has now been read.
CLASH = "run {} is stored with its times read as {}, not {}. To correct it, use `runmeter import --replace`"


def in_zone(message: Message, name: str) -> Message:
    """The message as if its times had been read in this zone. Raises SettingError for an unknown zone."""
    run, wanted = message.run, Zone(name, "timezone").rules
    if run.timezone is None:
        return message
    assumed = Zone(run.timezone, "the message's timezone").rules
    scale = SOURCES[run.source].orders_per_microsecond if run.source in SOURCES else 1

    def moved(event: Event) -> Event:
        read = (EPOCH + event.ts * MICROSECOND).astimezone(assumed)
        ts = microseconds(read.replace(tzinfo=wanted))
        if event.order is None or event.order < MIN_TS:  # a position or a rank
            return replace(event, ts=ts)
        return replace(event, ts=ts, order=event.order + (ts - event.ts) * scale)

    return Message(replace(run, timezone=wanted.key), list(map(moved, message.events)), message.emitter)
