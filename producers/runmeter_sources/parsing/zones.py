"""Time zones by name, and what to do about a run that is read in two of them."""

import re
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.resources import files
from typing import NamedTuple
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from runmeter_common.settings import SettingError, Settings
from runmeter_schemas.events import Event, Message
from runmeter_schemas.limits import MIN_TS

# Takes the run's id, the zone in which it is stored, and the zone in which it has now been read.
CLASH = "run {} is stored with its times read as {}, not {}. To correct it, use `runmeter import --replace`"
_CLASH = re.compile(".+".join(map(re.escape, CLASH.split("{}"))), re.DOTALL)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# An event's `order`, where it is a time, is its microseconds times this.
ORDERS_AN_INSTANT = {"openlineage": 6}


class Zone(NamedTuple):
    """The zone assumed for times with no offset."""

    name: str  # as it was given
    why: str

    @property
    def canonical(self) -> str:
        """One name for all of a zone's aliases, so that they do not count as different zones."""
        if name := _canonical_names().get(self.name.lower()):
            return name
        raise SettingError(f"{self.name!r} ({self.why}) is not a time zone name such as Europe/Paris or UTC")

    @property
    def rules(self) -> ZoneInfo:
        return ZoneInfo(self.canonical)


def configured_zone(settings: Settings, source: str) -> Zone | None:
    for setting in (f"TIMEZONE_{source.upper()}", "TIMEZONE"):
        if name := settings.get(setting):
            return Zone(name, f"from RUNMETER_{setting}")
    return None


def configured_timezone(settings: Settings, source: str) -> str | None:
    return zone.name if (zone := configured_zone(settings, source)) else None


@cache
def default_zone(source: str) -> Zone:
    if source not in ("talend", "hop"):
        return Zone("UTC", "the default for this source")
    import tzlocal

    try:
        return Zone(tzlocal.get_localzone_name() or "UTC", "this host's zone")
    except (LookupError, ValueError) as error:
        raise SettingError(f"this host's time zone is unclear: set RUNMETER_TIMEZONE ({error})") from error


def is_clash(reason: str) -> bool:
    """Whether a refusal's reason is a `CLASH`."""
    return _CLASH.fullmatch(reason) is not None


def in_zone(message: Message, name: str) -> Message:
    """The message as if its times had been read in this zone. Raises SettingError for an unknown zone."""
    run, wanted = message.run, Zone(name, "timezone").rules
    if run.timezone is None:
        return message
    assumed = Zone(run.timezone, "the message's timezone").rules
    scale = ORDERS_AN_INSTANT.get(run.source or "", 1)

    def moved(event: Event) -> Event:
        read = (EPOCH + event.ts * _MICROSECOND).astimezone(assumed)
        ts = microseconds(read.replace(tzinfo=wanted))
        if event.order is None or event.order < MIN_TS:  # a position or a rank
            return replace(event, ts=ts)
        return replace(event, ts=ts, order=event.order + (ts - event.ts) * scale)

    return Message(replace(run, timezone=wanted.key), list(map(moved, message.events)), message.emitter)


def microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // _MICROSECOND


@cache
def _canonical_names() -> dict[str, str]:
    names = {}
    for line in (files("tzdata.zoneinfo") / "tzdata.zi").read_text().splitlines():
        if line.startswith(("Z ", "L ")):
            kind, target, alias = line.split()[:3]
            names[(alias if kind == "L" else target).lower()] = "UTC" if target == "Etc/UTC" else target
    return names
