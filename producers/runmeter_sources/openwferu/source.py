"""How OpenWFEru's journals are recognised."""

import re

from runmeter_sources.parsing.reader import TextReader
from runmeter_sources.parsing.source import Catalog, Source
from runmeter_sources.parsing.translation import Translation

_START = re.compile(r"(?:[ \t]*(?:#.*|```\w*)?\n)*--- *\n+- :\w+ *\n+- \d")
_ENTRY = re.compile(r"^--- *\n+- :\w+ *\n+- \d", re.MULTILINE)


def _reader_for(line: str, head: str, out: Translation, catalog: Catalog) -> TextReader | None:
    if not line.startswith("- ") or not (_ENTRY.search(head) if catalog.named else _START.match(head)):
        return None
    from runmeter_sources.openwferu.journal import JournalReader  # needs PyYAML, which is optional

    return JournalReader(out)


OPENWFERU = Source("openwferu", "OpenWFEru", ".journal files", reader_for=_reader_for)
