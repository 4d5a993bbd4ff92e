"""The quick test that spares nearly all text the rules. Every rule has a sign, and runs only where it shows.

A sign is a pattern for lower-case text, plain or escaped for JSON, with no look-around. Its hint is a piece
of any text that it matches, with no digit, and is looked for first.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

from runmeter_schemas.masking import commands, named_values
from runmeter_schemas.masking.shapes import PHRASES, TOKENS
from runmeter_schemas.masking.spans import Finder
from runmeter_schemas.patterns import pattern_of

_SIGNS: list[tuple[str, str, Finder]] = [
    *((hint, sign, named_values.named_values) for hint, sign in named_values.SIGNS),
    *((hint, sign, commands.command_lines) for hint, sign in commands.SIGNS),
    *((shape.hint, shape.sign, shape.find) for shape in (*TOKENS, *PHRASES)),
]
_BY_HINT: defaultdict[str, list[tuple[re.Pattern[str], Finder]]] = defaultdict(list)
for _hint, _sign, _rule in _SIGNS:
    _BY_HINT[max(re.split(r"[\d ]", _hint), key=len)].append((pattern_of(_sign), _rule))

# Some writers of JSON escape characters that need no escape, which would hide a sign.
_NEEDLESS_ESCAPE = r"\\u00[2-7]|\\/"
_BY_HINT["\\"].append((pattern_of(_NEEDLESS_ESCAPE), lambda text: ()))

_HINTS = tuple(_BY_HINT)
_ANY_SIGN = "|".join(dict.fromkeys([*(sign for _, sign, _ in _SIGNS), _NEEDLESS_ESCAPE]))
# For engines that never backtrack, such as Polars' and Arrow's: they have no possessive repeats, and bounded
# ones only cost them memory.
SUSPECT_PATTERN = "(?i)" + re.sub(
    r"(?:\{0,\d+\}|(\{1,\d+\}|\+(?=\+))|\*)[+?]?", lambda repeat: "+" if repeat[1] else "*", _ANY_SIGN
)


def rules_for(text: str) -> list[Finder]:
    """The rules that may find something in it."""
    lowered = text.lower()
    if not (hints := [hint for hint in _HINTS if hint in lowered]):
        return []
    return list(
        dict.fromkeys(rule for hint in hints for sign, rule in _BY_HINT[hint] if sign.search(lowered))
    )


def suspect_positions(lines: bytes) -> Iterator[int]:
    """Where lines of JSON may hold a secret."""
    lowered = lines.lower()
    # Most lines of a log differ only in their numbers, and share most of their words.
    distinct_lines = set(lowered.translate(None, b"0123456789").split(b"\n"))
    words = b" ".join(set(b" ".join(distinct_lines).split())).decode("latin-1")
    text = lowered.decode("latin-1")
    for sign in {sign for hint in filter(words.__contains__, _BY_HINT) for sign, _ in _BY_HINT[hint]}:
        position = 0
        while found := sign.search(text, position):
            yield found.start()
            position = text.find("\n", found.start()) + 1 or len(text)
