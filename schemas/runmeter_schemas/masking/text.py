"""Hide passwords and tokens in text and in JSON-like values. Time is linear in the input.

The patterns run on lower-cased UTF-8, where each can start with a literal and so be found quickly.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

MASK = "***"

_SECRET_NAME = re.compile(
    r"(?:pass(?:word|wd|phrase)s?|pwd|secrets?|token|credentials?|authorization|cookies?"
    r"|(?:api|access|private|secret|account|signing|encryption)_?keys?|_(?:db|pg)?pass)\d*_"
)
# A name such as `token_count` or `password_file` says something about a secret, and is not one.
_ABOUT_A_SECRET = re.compile(
    r"_(?:count|rate|total|ids?|name|type|file|path|dir|url|uri|length|size|limit|usage|at|date|time|days"
    r"|expires|expiry|ttl|status|required|enabled|changed|number|no)_$"
)
_COUNTED = re.compile(r"(?:n_|num_|first_)?(?:pass|cookies?)", re.IGNORECASE)  # as in pass=12 fail=1
_WORD_BREAK = re.compile(r"[ !#-/:-@\[\]^`{-~]|(?<=[a-z0-9])(?=[A-Z])")

_NAME_HINTS = (b"pass", b"pwd", b"secret", b"token", b"key", b"credential", b"authorization", b"cookie")
_REST_OF_NAME = rb"[\w.-]{0,40}+"
_NAME_BEFORE = re.compile(rb"[\w.-]{0,60}+")  # matched backwards
_NAME_AFTER = {hint: re.compile(hint + _REST_OF_NAME) for hint in _NAME_HINTS}
_ASSIGNS = re.compile(
    rb"""\\{0,3}["']?\]?[ \t]{0,40}+(?:=>|:=|[=:](?![=:]))[ \t]{0,40}+|>(?=[^<]{1,512}</)"""
)
_SPACE_THEN_QUOTE = re.compile(rb"[ \t]{1,40}+(?=')")
_SPACE_THEN_WORD = re.compile(rb"[ \t]{1,40}+(?!-)")
_VALUE = re.compile(
    rb"""b?(?:\\"((?:[^\\\n]|\\\\\\"|\\[^"])*+)|"((?:[^"\\\n]|\\.)*+)|'((?:[^'\\\n]|\\.)*+))"""
    rb"""|\{([^\s"'{}][^}\n]{0,512}+)"""
    rb"""|(?:(?:bearer|basic|token|digest|negotiate)[ ]++)?"""
    rb"""((?![{\[(])(?:[^\s"'\\&;,<)}\]]|\\[^nrt"']|[&;,<)}\]]++(?=[^\s"'\\/&;,<)}\]])(?![\w.-]{1,40}+[=:]))++)"""
)
_NOT_A_VALUE = (b"null", b"none", b"true", b"false")

# Secrets known by their surroundings or their shape. The group is the part to hide.
_SHAPES = {
    hint: re.compile(pattern)
    for hint, pattern in {
        b"://": rb"://[^\s/:\"]{0,256}+:(?!\d{1,5}[/?#])((?:[^\s\":]|:(?!//)){1,512})@",
        b"bearer": rb"bearer[ \t]++((?![a-z]{1,12}+(?![\w~+/=-]|\.\w))[\w.~+/=-]++)",
        b"jdbc:oracle": rb"jdbc:oracle:\w{1,8}:\w{1,128}+/([^\s@]{1,512}+)@",
        b"mysql": rb"mysql\w{0,8}+(?: ++[^\s|;&]{1,256}+){0,20}? ++'?-p(?!\d{4,5}\s)([^\s\"]++)",
        b"curl ": rb"curl(?: ++[^\s|;&]{1,512}+){0,20}? ++(?:-u|--user) ['\"]?[^\s:]{1,128}+:([^\s'\"]++)",
        b"private key-": rb"private key-----((?:\\[nr]|[\s\w+/=:,]|-(?!-)){16,}+)",
        b"sig": rb"sig(?:(?<=[?&]sig)|(?<=[?&-]sig)nature)=([\w%+/=-]{16,}+)",
    }.items()
}
# Looser than the rules above, so that they also hold on text that JSON has escaped.
_SUSPECTS = {
    **{hint: re.compile(hint + _REST_OF_NAME) for hint in _NAME_HINTS},
    **{hint: re.compile(re.escape(hint)) for hint in _SHAPES},
    b"://": re.compile(rb"://[^\s/:]{0,1536}+:(?:[^\s:@]|:(?!//)){0,3072}+@"),
    b"key": re.compile(rb"key(?:(?<=[isengt]key)|(?<=[isengt][^a-z]key))"),
    b"sig": re.compile(rb"sig(?:nature)?="),
}


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    words = f"_{_WORD_BREAK.sub('_', name[-200:]).strip('_').lower()}_"
    return _SECRET_NAME.search(words) is not None and _ABOUT_A_SECRET.search(words) is None


def suspect_positions(payload: bytes) -> Iterator[int]:
    """Where text, plain or JSON-encoded, may hold a secret. Far cheaper than masking it."""
    lowered = payload.lower()
    # Most lines of a log differ only in their numbers, and no hint has a digit.
    distinct = b"\n".join(set(lowered.translate(None, b"0123456789").split(b"\n")))
    for hint, pattern in _SUSPECTS.items():
        if hint in distinct:
            yield from (match.start() for match in pattern.finditer(lowered))


def may_hold_secret(text: str) -> bool:
    """A test cheaper than `mask`, which changes nothing where this is false."""
    return next(suspect_positions(text.encode(errors="surrogatepass")), None) is not None


def mask(text: str) -> str:
    payload = text.encode(errors="surrogatepass")
    pieces, position = [], 0
    for start, end in secret_spans(payload):
        pieces.append(payload[position:start])
        position = end
    if not pieces:
        return text
    return MASK.encode().join([*pieces, payload[position:]]).decode(errors="surrogatepass")


def mask_bytes(payload: bytes) -> bytes:
    """Mask byte for byte, so that a binary payload keeps its lengths and can still be decoded."""
    masked = bytearray(payload)
    for start, end in secret_spans(payload):
        masked[start:end] = b"*" * (end - start)
    return bytes(masked)


def mask_value(value: Any) -> Any:
    """Mask decoded JSON: secret-named members, what follows a `--password` item, and all text."""
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        return {mask(name): _mask_member(name, item) for name, item in value.items()}
    if isinstance(value, list):
        return [
            _mask_member(before, item) if _is_option(before) and not _is_option(item) else mask_value(item)
            for before, item in zip([None, *value], value, strict=False)
        ]
    return value


def _is_option(item: Any) -> bool:
    return isinstance(item, str) and item.startswith("-") and "=" not in item


def _mask_member(name: Any, value: Any) -> Any:
    is_count = isinstance(value, int) and _COUNTED.fullmatch(name) is not None
    tells_nothing = value is None or isinstance(value, bool) or is_count
    return MASK if is_secret_name(name) and not tells_nothing else mask_value(value)


def secret_spans(payload: bytes) -> Iterator[tuple[int, int]]:
    """In order, with overlaps joined. No span cuts a character."""
    lowered = payload.lower()
    spans = []
    for hint, pattern in _SHAPES.items():
        if hint in lowered:
            spans += [match.span(1) for match in pattern.finditer(lowered)]
    for hint, pattern in _NAME_AFTER.items():
        if hint in lowered:
            spans += _named_values(payload, lowered, pattern)
    start = end = 0
    for next_start, next_end in sorted(spans):
        while next_end < len(payload) and 0x80 <= payload[next_end] < 0xC0:
            next_end += 1
        if next_start > end:
            if end:
                yield start, end
            start = next_start
        end = max(end, next_end)
    if end:
        yield start, end


def _named_values(payload: bytes, lowered: bytes, names: re.Pattern[bytes]) -> Iterator[tuple[int, int]]:
    """The values in `name=value`, `"name": "value"`, `--name value` and `NAME 'value'`."""
    position = 0
    while found := names.search(lowered, position):
        start, position = found.span()
        before = _NAME_BEFORE.match(lowered[max(0, start - 60) : start][::-1])
        name = payload[start - (before.end() if before else 0) : position].decode()
        space = _SPACE_THEN_WORD if name.startswith("-") else _SPACE_THEN_QUOTE
        joint = _ASSIGNS.match(lowered, position)
        if not joint and (name.startswith("-") or name.lower() == "password"):
            joint = space.match(lowered, position)
        if joint and is_secret_name(name) and (value := _VALUE.match(lowered, joint.end())):
            group = value.lastindex or 0
            is_count = value[0].isdigit() and _COUNTED.fullmatch(name)
            if value[group] and value[0] not in _NOT_A_VALUE and not is_count:
                yield value.span(group)
            position = value.end()
