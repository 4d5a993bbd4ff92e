"""Each tool's own JSON, as it comes over HTTP or on a `runmeter.raw.<source>` topic."""

from collections.abc import Callable, Iterable

from runmeter_schemas.arrival import Arrival
from runmeter_schemas.events import Message, Refusal

Translator = Callable[[bytes, Arrival], Iterable[Message | Refusal]]

TRANSLATORS: dict[str, Translator] = {}
