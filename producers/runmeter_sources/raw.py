"""Each tool's own JSON, as it comes over HTTP or on a `runmeter.raw.<source>` topic."""

import re

import msgspec

from runmeter_common.settings import SettingError
from runmeter_schemas.arrival import Arrival
from runmeter_schemas.events import DeadLetter, Message
from runmeter_sources.parsing.cells import Unreadable
from runmeter_sources.parsing.decoding import decode
from runmeter_sources.parsing.json_values import JsonValues, translate_value
from runmeter_sources.parsing.reader import Stage
from runmeter_sources.parsing.recognise import Recogniser
from runmeter_sources.parsing.rows import RowTranslator
from runmeter_sources.parsing.translation import Translation
from runmeter_sources.parsing.zones import Zone
from runmeter_sources.registry import catalog, default_zone, redact

MAX_BAD_ROWS = 10_000  # in one payload, whose dead_letters are all held in memory


def translate(source: str, payload: bytes, arrival: Arrival) -> list[Message | DeadLetter]:
    """The messages that a payload of a known source makes, and dead letters for its bad rows."""

    def zone_of(source: str) -> Zone:
        return Zone(arrival.timezone, "timezone") if arrival.timezone else default_zone(source)

    out = Translation(arrival.origin, zone_of, redact, delivery=arrival.key, max_refused=MAX_BAD_ROWS)
    out.source = source
    try:
        _read(source, payload, out)
    except (Unreadable, SettingError) as error:
        out.refuse("", str(error), payload)
    messages, dead_letters = out.take()
    return [*messages, *dead_letters]


def _read(source: str, payload: bytes, out: Translation) -> None:
    try:
        value = msgspec.json.decode(payload)
    except (ValueError, RecursionError):
        # JSON Lines, blocks run together, damaged JSON, or the text of one of the tool's files.
        text = decode(payload)
        is_json = re.match(r"[\s\[]*\{", text)
        (JsonValues(out, catalog(source)) if is_json else Recogniser(out, catalog())).feed(text, Stage.END)
    else:
        translate_value(RowTranslator(out, catalog(source)), value, "", listed=isinstance(value, list))
