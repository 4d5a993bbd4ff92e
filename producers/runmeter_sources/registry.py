"""The tools whose logs runmeter reads. A new one is a folder with a `source.py`, and an entry here.

The importer, its help, the raw routes and the raw topics follow from this list. It loads without any extra.
"""

from functools import cache

from runmeter_sources.hop.source import HOP
from runmeter_sources.openlineage.source import OPENLINEAGE
from runmeter_sources.openwferu.source import OPENWFERU
from runmeter_sources.parsing.source import Catalog
from runmeter_sources.parsing.zones import Zone, host_zone
from runmeter_sources.redcap.source import REDCAP
from runmeter_sources.talend.source import TALEND

SOURCES = {source.name: source for source in (TALEND, HOP, REDCAP, OPENWFERU, OPENLINEAGE)}


@cache
def catalog(name: str | None = None) -> Catalog:
    """The named source alone, or all of them."""
    return Catalog([SOURCES[name]] if name else SOURCES.values())


def default_zone(name: str) -> Zone:
    return host_zone() if SOURCES[name].writes_local_time else Zone("UTC", "the default for this source")


def redact(text: str) -> str:
    """Refused text as a dead letter may keep it. It could be any tool's, whichever was expected."""
    for source in SOURCES.values():
        text = source.redact(text)
    return text
