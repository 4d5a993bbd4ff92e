"""How each field of a message is masked. Ids and aliases never are, since events are joined by them."""

from collections.abc import Callable

from runmeter_schemas.events import Event
from runmeter_schemas.masking.text import NAME_FIELDS, mask, mask_json, mask_name, mask_pieces, mask_record

MASKERS: dict[str, Callable[[str], str]] = {
    **dict.fromkeys((*NAME_FIELDS, "bands"), mask_name),
    "message": mask,
    "details": mask_json,
    "data": mask_json,  # but a summary's is a record, or a piece of one
}
_OF_EVENTS = {name: masker for name, masker in MASKERS.items() if name in Event.__struct_fields__}


def mask_event(event: Event) -> Event:
    """Changes the event, and returns it."""
    for name, masker in _OF_EVENTS.items():
        if not (text := getattr(event, name)):
            continue
        if name != "data" or event.kind != "summary":
            setattr(event, name, masker(text))
        elif event.count is None:
            event.data = mask_record(text, event.label or "")
        else:
            [event.data] = mask_pieces([text], event.label or "")
    return event
