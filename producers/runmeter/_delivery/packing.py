"""A segment's lines as masked messages.

Lines are spliced into a message without being decoded. The published cost of a log call needs that: the
shipper shares the interpreter with the job, and decoding would add about a third.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from runmeter._delivery.segments import DEAD_LETTER_TAG
from runmeter_common.halving import isolate
from runmeter_schemas.codec import Format, encode_within_limit
from runmeter_schemas.events import DeadLetter, Event, Message
from runmeter_schemas.limits import MAX_MESSAGE_BYTES
from runmeter_schemas.masking import mask_event, suspect_positions

_decode_event = msgspec.json.Decoder(Event).decode
_decode_message = msgspec.json.Decoder(Message).decode
_decode_dead_letter = msgspec.json.Decoder(DeadLetter).decode
_decode_lines = msgspec.json.Decoder(Event).decode_lines
_check_json = msgspec.json.Decoder(msgspec.Raw).decode
_NO_EVENTS = b'"events":[]'
_DAMAGE = (msgspec.DecodeError, ValueError, RecursionError)


def pack(
    content: bytes,
    format: Format,
    dead_letters: list[DeadLetter] | None = None,
    origin: str = "spool",
    own: bool = False,
) -> Iterator[tuple[str, bytes]]:
    """Run ids and their messages. A line that cannot be packed goes to `dead_letters`.

    The lines of a segment that is this process's `own` are checked less, since no power cut came between.
    """
    dead_letters = [] if dead_letters is None else dead_letters
    by_tag = _by_tag(content[: content.rfind(b"\n") + 1])
    for line in by_tag.pop(DEAD_LETTER_TAG).split(b"\n") if DEAD_LETTER_TAG in by_tag else ():
        try:
            dead_letters.append(_decode_dead_letter(line))
        except _DAMAGE as error:
            dead_letters.append(_damaged(origin, line, error))
    for tag, lines in by_tag.items():
        if tag.startswith(b"#"):
            continue
        try:
            header = _decode_message(by_tag.get(b"#" + tag, b"").partition(b"\n")[0])
        except _DAMAGE:
            cause = "the line that names its run is damaged or missing"
            dead_letters += (_damaged(origin, b"%b %b" % (tag, line), cause) for line in lines.split(b"\n"))
            continue
        header.events = []
        for payload in _pack_run(header, lines, format, dead_letters, origin, own):
            yield header.run.id, payload


def _pack_run(
    header: Message, lines: bytes, format: Format, dead_letters: list[DeadLetter], origin: str, own: bool
) -> list[bytes]:
    if own:
        with suppress(Exception):
            return _payloads(header, lines, format)
    each = lines.split(b"\n")
    payloads: list[bytes] = []

    def attempt(some: slice) -> None:
        for line in each[some]:
            _decode_event(line)
        payloads.extend(_payloads(header, b"\n".join(each[some]), format))

    for position, error in isolate(len(each), attempt, _blames_a_line):
        dead_letters.append(_dead_letter(origin, header, each[position], error))
    return payloads


def _blames_a_line(error: BaseException) -> bool:
    return isinstance(error, Exception) and not isinstance(error, MemoryError)


def _payloads(header: Message, lines: bytes, format: Format) -> list[bytes]:
    lines = _masked(lines)
    if format == "json" and len(payload := _spliced(header, lines)) <= MAX_MESSAGE_BYTES:
        _check_json(payload)
        return [payload]
    return list(encode_within_limit(Message(header.run, _decode_lines(lines), header.emitter), format))


def _spliced(header: Message, lines: bytes) -> bytes:
    return msgspec.json.encode(header).replace(_NO_EVENTS, b'"events":[%b]' % lines.replace(b"\n", b","))


def _dead_letter(origin: str, header: Message, line: bytes, error: BaseException) -> DeadLetter:
    """A sound event is kept as a message, which `dead-letters retry` can store."""
    try:
        _decode_event(line)
    except _DAMAGE as damage:
        return _damaged(origin, line, damage)
    reason = f"could not be masked and encoded: {type(error).__name__}: {error}"
    return DeadLetter(origin, reason, _spliced(header, line))


def _damaged(origin: str, line: bytes, cause: object) -> DeadLetter:
    return DeadLetter(origin, f"a damaged line: {cause}", line)


def _by_tag(content: bytes) -> dict[bytes, bytes]:
    """The lines of each tag, without it."""
    first = content.partition(b"\n")[0]
    tag, _, declaration = first.partition(b" ")
    prefix, rest = b"\n%b " % tag[1:], content[len(first) : -1]
    if rest and rest.count(prefix) == rest.count(b"\n"):  # all are one run's, as is usual
        return {tag: declaration, tag[1:]: rest.replace(prefix, b"\n")[1:]}
    bodies: defaultdict[bytes, list[bytes]] = defaultdict(list)
    for line in content.split(b"\n")[:-1]:
        tag, _, body = line.partition(b" ")
        bodies[tag].append(body)
    return {tag: b"\n".join(lines) for tag, lines in bodies.items()}


def _masked(lines: bytes) -> bytes:
    pieces, done = [], 0
    for position in sorted(suspect_positions(lines)):
        if position >= done:
            start = lines.rfind(b"\n", 0, position) + 1
            end = lines.find(b"\n", position)
            end = len(lines) if end < 0 else end
            pieces += [lines[done:start], msgspec.json.encode(mask_event(_decode_event(lines[start:end])))]
            done = end
    return b"".join([*pieces, lines[done:]])
