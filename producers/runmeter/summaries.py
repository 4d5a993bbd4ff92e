"""A summary as events: one a record, or several for a record too large for one."""

from collections.abc import Iterator, Mapping

from runmeter.emitter import now
from runmeter.failures import headline
from runmeter.values import as_name, mask_json, records, to_json
from runmeter_schemas.events import Event
from runmeter_schemas.fitting import record_pieces
from runmeter_schemas.limits import MAX_TEXT_BYTES
from runmeter_schemas.masking import MASK, is_secret_name, may_hold_secret

UNNAMED_OBJECT = "result"


def events(step: str, result: object, objects: dict[str, object], parts: Iterator[int]) -> Iterator[Event]:
    named = result if isinstance(result, Mapping) else {} if result is None else {UNNAMED_OBJECT: result}
    ts = now()
    for name, value in [*named.items(), *objects.items()]:
        label = as_name(name)
        try:
            for record in records(MASK if isinstance(value, str) and is_secret_name(label) else value):
                data = to_json(record)
                if len(data) <= MAX_TEXT_BYTES:
                    yield Event(0, ts, "summary", step, label=label, data=data)
                else:
                    yield from _pieces(ts, step, label, data, next(parts))
        except Exception as error:
            yield Event(0, ts, "log", step, "warning", f"summary {label} is incomplete: {headline(error)}")


def _pieces(ts: int, step: str, label: str, data: str, part: int) -> Iterator[Event]:
    pieces = record_pieces(mask_json(data) if may_hold_secret(data) else data)
    for piece in pieces:
        yield Event(0, ts, "summary", step, part=part, label=label, count=len(pieces), data=piece)
