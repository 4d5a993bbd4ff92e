"""Each tool's own JSON, as it comes over HTTP or on a `runmeter.raw.<source>` topic."""

import re
from collections.abc import Callable, Iterable
from functools import partial

import msgspec

from runmeter_common.settings import SettingError
from runmeter_schemas.arrival import Arrival
from runmeter_schemas.events import DeadLetter, Message
from runmeter_sources.parsing.cells import Unreadable
from runmeter_sources.parsing.decoding import decode
from runmeter_sources.parsing.json_values import JsonValues, translate_value
from runmeter_sources.parsing.reader import Stage
from runmeter_sources.parsing.zones import Zone, default_zone
from runmeter_sources.recognise import Recogniser
from runmeter_sources.rows import Rows
from runmeter_sources.translation import TITLES, Translation

MAX_BAD_ROWS = 10_000  # in one payload, whose refusals are all held in memory

Translator = Callable[[bytes, Arrival], Iterable[Message | DeadLetter]]


def translate(source: str, payload: bytes, arrival: Arrival) -> list[Message | DeadLetter]:
    def zone_of(source: str) -> Zone:
        return Zone(arrival.timezone, "timezone") if arrival.timezone else default_zone(source)

    out = Translation(arrival.origin, zone_of, delivery=arrival.key, max_refusals=MAX_BAD_ROWS)
    out.source = source
    try:
        _read(source, payload, out)
    except (Unreadable, SettingError) as error:
        out.refuse("", str(error), payload)
    messages, refusals = out.take()
    return [*messages, *refusals]


def _read(source: str, payload: bytes, out: Translation) -> None:
    try:
        value = msgspec.json.decode(payload)
    except (ValueError, RecursionError):
        # JSON Lines, blocks run together, damaged JSON, or the text of one of the tool's files.
        text = decode(payload)
        is_json = re.match(r"[\s\[]*\{", text)
        (JsonValues(out, source) if is_json else Recogniser(out)).feed(text, Stage.END)
    else:
        translate_value(Rows(out, source), value, "", listed=isinstance(value, list))


TRANSLATORS: dict[str, Translator] = {source: partial(translate, source) for source in TITLES}
