"""Time zones by name."""

from datetime import datetime, timedelta
from functools import cache
from importlib.resources import files
from typing import NamedTuple
from zoneinfo import ZoneInfo

from runmeter_common.clock import UTC
from runmeter_common.settings import SettingError, Settings

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)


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
    if name := settings.source_timezones.get(source):
        return Zone(name, f"from RUNMETER_TIMEZONE_{source.upper()}")
    return Zone(settings.timezone, "from RUNMETER_TIMEZONE") if settings.timezone else None


def configured_timezone(settings: Settings, source: str) -> str | None:
    return zone.name if (zone := configured_zone(settings, source)) else None


@cache
def host_zone() -> Zone:
    import tzlocal  # optional

    try:
        return Zone(tzlocal.get_localzone_name() or "UTC", "this host's zone")
    except (LookupError, ValueError) as error:
        raise SettingError(f"this host's time zone is unclear: set RUNMETER_TIMEZONE ({error})") from error


def microseconds(moment: datetime) -> int:
    return (moment - EPOCH) // MICROSECOND


@cache
def _canonical_names() -> dict[str, str]:
    names = {}
    for line in (files("tzdata.zoneinfo") / "tzdata.zi").read_text().splitlines():
        if line.startswith(("Z ", "L ")):
            kind, target, alias = line.split()[:3]
            names[(alias if kind == "L" else target).lower()] = "UTC" if target == "Etc/UTC" else target
    return names
