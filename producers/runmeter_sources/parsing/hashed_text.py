"""An error's text as it goes into the identity of a Hop or OpenLineage event.

Stored identities were made from text with these secrets taken out, so the rules here must never change.
They hide nothing from anyone: what is stored is masked by `runmeter_schemas.masking`.
"""

import re
from collections.abc import Iterator

from runmeter_schemas.fitting import clip
from runmeter_schemas.limits import MAX_TEXT_BYTES
from runmeter_schemas.patterns import pattern_of

_SECRET_NAME = pattern_of(
    r"(?:pass(?:word|wd|phrase)s?|pwd|secrets?|token|credentials?|authorization|cookies?"
    r"|(?:api|access|private|secret|account|signing|encryption)_?keys?|_(?:db|pg)?pass)\d*_"
)
# A name such as `token_count` or `password_file` says something about a secret, and is not one.
_ABOUT_A_SECRET = pattern_of(
    r"_(?:count|rate|total|ids?|name|type|file|path|dir|url|uri|length|size|limit|usage|at|date|time|days"
    r"|expires|expiry|ttl|status|required|enabled|changed|number|no)_$"
)
_COUNTED = pattern_of(r"(?:n_|num_|first_)?(?:pass|cookies?)", re.IGNORECASE)  # as in pass=12 fail=1
_WORD_BREAK = pattern_of(r"[ !#-/:-@\[\]^`{-~]|(?<=[a-z0-9])(?=[A-Z])")

_NAME_HINTS = (b"pass", b"pwd", b"secret", b"token", b"key", b"credential", b"authorization", b"cookie")
_REST_OF_NAME = rb"[\w.-]{0,40}+"
_NAME_BEFORE = pattern_of(rb"[\w.-]{0,60}+")  # matched backwards
_NAME_AFTER = {hint: pattern_of(hint + _REST_OF_NAME) for hint in _NAME_HINTS}
_ASSIGNS = pattern_of(
    rb"""\\{0,3}["']?\]?[ \t]{0,40}+(?:=>|:=|[=:](?![=:]))[ \t]{0,40}+|>(?=[^<]{1,512}</)"""
)
_SPACE_THEN_QUOTE = pattern_of(rb"[ \t]{1,40}+(?=')")
_SPACE_THEN_WORD = pattern_of(rb"[ \t]{1,40}+(?!-)")
_VALUE = pattern_of(
    rb"""b?(?:\\"((?:[^\\\n]|\\\\\\"|\\[^"])*+)|"((?:[^"\\\n]|\\.)*+)|'((?:[^'\\\n]|\\.)*+))"""
    rb"""|\{([^\s"'{}][^}\n]{0,512}+)"""
    rb"""|(?:(?:bearer|basic|token|digest|negotiate)[ ]++)?"""
    rb"""((?![{\[(])(?:[^\s"'\\&;,<)}\]]|\\[^nrt"']|[&;,<)}\]]++(?=[^\s"'\\/&;,<)}\]])(?![\w.-]{1,40}+[=:]))++)"""
)
_NOT_A_VALUE = (b"null", b"none", b"true", b"false")

# Secrets known by their surroundings or their shape. The group is the part to hide.
_SHAPES = {
    hint: pattern_of(pattern)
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


def hashed_text(text: str, limit: int = MAX_TEXT_BYTES) -> str:
    payload = text.encode()
    lowered = payload.lower()
    spans = [
        match.span(1)
        for hint, pattern in _SHAPES.items()
        if hint in lowered
        for match in pattern.finditer(lowered)
    ]
    for hint, pattern in _NAME_AFTER.items():
        if hint in lowered:
            spans += _named_values(payload, lowered, pattern)
    pieces, position = [], 0
    for start, end in sorted(spans):
        if start > position:
            pieces.append(payload[position:start])
        position = max(position, end)
    return clip(b"***".join([*pieces, payload[position:]]).decode(errors="ignore"), limit)


def _is_secret_name(name: str) -> bool:
    words = f"_{_WORD_BREAK.sub('_', name[-200:]).strip('_').lower()}_"
    return _SECRET_NAME.search(words) is not None and _ABOUT_A_SECRET.search(words) is None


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
        if joint and _is_secret_name(name) and (value := _VALUE.match(lowered, joint.end())):
            group = value.lastindex or 0
            is_count = value[0].isdigit() and _COUNTED.fullmatch(name)
            if value[group] and value[0] not in _NOT_A_VALUE and not is_count:
                yield value.span(group)
            position = value.end()
