"""A segment's lines as masked messages. Most events are spliced in without being decoded."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from runmeter.values import mask_json
from runmeter_schemas.codec import Format, encode_within_limit
from runmeter_schemas.events import Event, Message
from runmeter_schemas.limits import MAX_MESSAGE_BYTES
from runmeter_schemas.masking import mask, suspect_positions

_decode_event = msgspec.json.Decoder(Event).decode
_decode_message = msgspec.json.Decoder(Message).decode
_decode_lines = msgspec.json.Decoder(Event).decode_lines
_NO_EVENTS = b'"events":[]'


def pack(content: bytes, format: Format, damaged: list[bytes] | None = None) -> Iterator[tuple[str, bytes]]:
    """Run ids and their messages. Given `damaged`, it checks each line and puts the bad ones there."""
    by_tag = _by_tag(content[: content.rfind(b"\n") + 1])
    for tag, lines in by_tag.items():
        if tag.startswith(b"#"):
            continue
        try:
            declaration = by_tag.get(b"#" + tag, b"").partition(b"\n")[0]
            message = _decode_message(declaration)
        except ValueError:
            if damaged is not None:
                damaged += (b"%b %b" % (tag, line) for line in lines.split(b"\n"))
            continue
        if damaged is not None:
            lines = _intact(lines, damaged)
        lines = _masked(lines)
        fits = len(declaration) + len(lines) <= MAX_MESSAGE_BYTES
        if format == "json" and fits and _NO_EVENTS in declaration:
            events = b'"events":[%b]' % lines.replace(b"\n", b",")
            yield message.run.id, declaration.replace(_NO_EVENTS, events)
        else:
            message.events = _decode_lines(lines)
            yield from ((message.run.id, payload) for payload in encode_within_limit(message, format))


def _by_tag(content: bytes) -> dict[bytes, bytes]:
    """The lines of each tag, without it."""
    first, _, rest = content.partition(b"\n")
    tag, _, declaration = first.partition(b" ")
    prefix = b"\n%b " % tag[1:]
    untagged = content[len(first) : -1].replace(prefix, b"\n")
    if rest and len(rest) - len(untagged) == untagged.count(b"\n") * (len(prefix) - 1):  # all are one run's
        return {tag: declaration, tag[1:]: untagged[1:]}
    bodies: defaultdict[bytes, list[bytes]] = defaultdict(list)
    for line in content.split(b"\n")[:-1]:
        tag, _, body = line.partition(b" ")
        bodies[tag].append(body)
    return {tag: b"\n".join(lines) for tag, lines in bodies.items()}


def _intact(lines: bytes, damaged: list[bytes]) -> bytes:
    kept = []
    for line in lines.split(b"\n"):
        try:
            _decode_event(line)
            kept.append(line)
        except ValueError:
            damaged.append(line)
    return b"\n".join(kept)


def _masked(lines: bytes) -> bytes:
    pieces, done = [], 0
    for position in sorted(suspect_positions(lines)):
        if position >= done:
            start = lines.rfind(b"\n", 0, position) + 1
            end = lines.find(b"\n", position)
            end = len(lines) if end < 0 else end
            pieces += [lines[done:start], msgspec.json.encode(_masked_event(_decode_event(lines[start:end])))]
            done = end
    return b"".join([*pieces, lines[done:]])


def _masked_event(event: Event) -> Event:
    event.step = event.step and mask(event.step)
    event.message = event.message and mask(event.message)
    event.label = event.label and mask(event.label)
    event.reference = event.reference and mask(event.reference)
    if event.data and event.count is None:  # a record in pieces was masked before it was split
        event.data = mask_json(event.data)
    return event
