"""Ruby 1.8's YAML as plain values. Only the parser is used, so no tag can construct or run anything."""

import base64
import re
from typing import Any

import yaml

from runmeter_sources.parsing.cells import BadRow

CLASS = "!class"  # the key under which a tagged mapping keeps its Ruby class
MAX_DEPTH = 100
MAX_GROWTH = 2**22  # what aliases may add to a document, in characters
_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,17})(\.\d{1,17})?")


def load(document: str) -> Any:
    """An alias to something that contains it becomes None, so the result has no cycles."""
    anchors: dict[str, tuple[Any, int]] = {}
    open_nodes: list[tuple[Any, list[Any], int]] = []
    items: list[Any] = []
    size = 0
    try:
        for event in yaml.parse(document, _PARSER):
            before = size
            size += 4
            if isinstance(event, yaml.CollectionStartEvent):
                open_nodes.append((event, items, before))
                items = []
                if len(open_nodes) > MAX_DEPTH:
                    raise BadRow(f"the entry is nested more than {MAX_DEPTH} deep")
                continue
            if isinstance(event, yaml.AliasEvent):
                value, weight = anchors.get(event.anchor or "", (None, 0))
                items.append(value)
                if (size := size + weight) > 10 * len(document) + MAX_GROWTH:
                    raise BadRow("the entry's aliases expand to too much")
                continue
            if isinstance(event, yaml.ScalarEvent):
                value = _scalar(event)
                size += len(event.value)
            elif isinstance(event, yaml.CollectionEndEvent):
                members = items
                event, items, before = open_nodes.pop()
                value = _mapping(event.tag, members) if isinstance(event, yaml.MappingStartEvent) else members
            else:
                continue
            if event.anchor:
                anchors[event.anchor] = value, size - before
            items.append(value)
    except yaml.YAMLError as error:
        raise BadRow(f"not valid YAML: {getattr(error, 'problem', None) or error}") from None
    return items[0] if items else None


def _scalar(event: Any) -> Any:
    written = event.value
    if event.tag and event.tag.endswith("binary"):
        try:
            return base64.b64decode(written).decode()
        except ValueError:  # or it is not text
            return written
    if event.style or event.tag:
        return written
    if number := _NUMBER.fullmatch(written):
        return float(written) if number[1] else int(written)
    return _CONSTANTS.get(written, written)


def _mapping(tag: str | None, members: list[Any]) -> dict[str, Any]:
    mapping = {str(key)[:1000]: value for key, value in zip(members[::2], members[1::2], strict=True)}
    return {CLASS: tag.rpartition(":")[2], **mapping} if tag else mapping
