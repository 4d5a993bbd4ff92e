"""Flat JSON events: one object with the run's and the event's fields side by side."""

from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, ValidationError

from runmeter_schemas.arrival import Arrival
from runmeter_schemas.events import Event, Message, RunHeader
from runmeter_schemas.identity import content_id, content_number
from runmeter_schemas.limits import MAX_TS, MIN_TS

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_POSITION_BITS = 20
_JSON_VALUED = ("data", "details", "bands")


class _FlatOnly(Struct):
    run_id: str
    ts: Annotated[datetime, Meta(tz=True)] | None = None
    duration_ms: Annotated[float, Meta(ge=0, le=1e15)] | None = None
    event_id: str | None = None


def read_flat(fields: dict[str, Raw], arrival: Arrival) -> Message:
    """Raises ValidationError, which names the field."""
    given = {name: value for name, value in fields.items() if bytes(value) != b"null"}
    values: dict[str, Any] = {
        name: bytes(value).decode() if name in _JSON_VALUED else msgspec.json.decode(value)
        for name, value in given.items()
    }
    if "seq" in values or "id" in values:
        raise ValidationError("a flat event has no `seq` or `id`: use `event_id` and `run_id`")
    flat = _convert(_take(values, _FlatOnly), _FlatOnly)
    of_run = _take(values, RunHeader)
    if "alias" in of_run and values.get("kind") in ("step_start", "step_end"):
        values["alias"] = of_run.pop("alias")
    header = _convert({**of_run, "id": flat.run_id}, RunHeader)

    ts = arrival.at if flat.ts is None else (flat.ts - _EPOCH) // timedelta(microseconds=1)
    defaults: dict[str, Any] = {"seq": 0, "ts": ts, "order": _order(ts, arrival.position)}
    if flat.duration_ms is not None:
        defaults["duration_us"] = round(flat.duration_ms * 1000)
    if values.get("kind") == "log":
        defaults["level"] = "info"
    event = _convert(defaults | values, Event)

    records: Sequence[str | None] = (
        _records(event.data) if event.kind == "summary" and event.data else [event.data]
    )
    key = flat.event_id or arrival.key
    if (flat.ts or event.kind == "summary") and not flat.event_id and arrival.occurrence is not None:
        content = (f"{name}:{bytes(value).decode()}" for name, value in sorted(given.items()))
        key = content_id(*content, str(arrival.occurrence))
    return Message(
        header,
        [
            msgspec.structs.replace(event, seq=content_number(key, str(number)), data=record)
            for number, record in enumerate(records)
        ],
    )


def _records(data: str) -> Sequence[str]:
    """The rows of a table. Any other array is one record, or each two bytes of it could become an event."""
    if not data.startswith("["):
        return [data]
    items = [bytes(item).decode() for item in msgspec.json.decode(data, type=list[Raw])]
    return items if all(item.startswith("{") and ":" in item for item in items) else [data]


def _order(ts: int, position: int) -> int:
    """By millisecond, then by position in the request or partition, since events often share a time."""
    ts = max(MIN_TS, min(ts, MAX_TS))  # any other is refused later, for its `ts` and not for an overflow here
    return (ts // 1000 << _POSITION_BITS) + position % (1 << _POSITION_BITS)


def _take(values: dict[str, Any], struct: type[Struct]) -> dict[str, Any]:
    return {name: values.pop(name) for name in struct.__struct_fields__ if name in values}


def _convert(values: dict[str, Any], struct: type[Any]) -> Any:
    # Not strict, since shells and R write 412 as "412" or 412.0.
    return msgspec.convert(values, struct, strict=False)
