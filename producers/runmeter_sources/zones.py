"""Time zones by name."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple
from zoneinfo import ZoneInfo

from runmeter.settings import SettingError, Settings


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


@cache
def _canonical_names() -> dict[str, str]:
    names = {}
    for line in (files("tzdata.zoneinfo") / "tzdata.zi").read_text().splitlines():
        if line.startswith(("Z ", "L ")):
            kind, target, alias = line.split()[:3]
            names[(alias if kind == "L" else target).lower()] = "UTC" if target == "Etc/UTC" else target
    return names
