"""Bytes as text. An input has one encoding: the one that the user names, or else one that chardet finds.

Bytes that cannot be read become lone surrogates, as with Python's "surrogateescape". No event can hold
those, so the row that has them is refused and the others load.
"""

import codecs
import io
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, nullcontext
from itertools import chain, filterfalse
from typing import Any

UNDECODED = re.compile("[\udc80-\udcff]")
OTHER_ENCODING = (
    "the text seems to be in another encoding: name it with `runmeter import --encoding`, or send UTF-8. "
    "Add --replace if the file has been imported before"
)

# A few words fit many encodings by chance, so chardet's scores are weighed by how usual each encoding is.
_ODDS = {"cp1252": 1, "iso8859-15": 1, "mac-roman": 0.95, "cp850": 0.95, "cp1250": 0.85, "cp1254": 0.85}
_ODDS_OF_OTHERS = 0.3
_SAMPLE_LINES = 1000
_LINE_ENDS = b"\n\r}"  # JSON may have no others
_LINE = re.compile(b"[^%s]*[%s]?" % (_LINE_ENDS, _LINE_ENDS))
_MAX_LINE_BYTES = 2**26
_ASCII = bytes(range(128))
_ESCAPE = "runmeter.undecoded"
# The two Western code pages, each with the other's euro sign and quotes, which may first come in a later row.
_WINDOWS = bytes(range(256)).decode("cp1252", "replace").replace("\ufffd", "\ufffe").replace("¤", "€")
_WESTERN = {"cp1252": _WINDOWS, "iso8859-15": _WINDOWS[:160] + bytes(range(160, 256)).decode("iso8859-15")}

Lookahead = Callable[[], Generator[bytes, None, None]]  # the rest of an input, unread again once closed


def _escape(error: Any) -> tuple[str, int]:
    """Unlike "surrogateescape", this also takes the low bytes of a broken UTF-16 character."""
    return "".join(chr(0xDC80 | byte) for byte in error.object[error.start : error.end]), error.end


codecs.register_error(_ESCAPE, _escape)


def decode(content: bytes, encoding: str | None = None) -> str:
    return decoder_for(content, encoding).decode(content, final=True)


def decoder_for(
    head: bytes, encoding: str | None = None, ahead: Lookahead | None = None
) -> io.IncrementalNewlineDecoder:
    """A decoder for the input that starts with `head`. It turns every line end into a line feed."""
    # UTF-16 cannot be split into lines before it is decoded.
    if not encoding and b"\0" in head[:64] and (found := _detect(head[:1000])).startswith("utf"):
        encoding = found
    decoder = codecs.getincrementaldecoder(encoding)(_ESCAPE) if encoding else _DeferredDecoder(ahead)
    return io.IncrementalNewlineDecoder(decoder, translate=True)


def _detect(sample: bytes) -> str:
    import chardet  # optional, and its models take 40 MB

    fits = chardet.detect_all(sample, ignore_threshold=True, compat_names=False)
    scores = {fit["encoding"] or "ascii": fit["confidence"] for fit in fits}
    return max(scores, key=lambda name: scores[name] * _ODDS.get(name, _ODDS_OF_OTHERS))


class _DeferredDecoder(codecs.BufferedIncrementalDecoder):
    """Settles on an encoding at the first byte beyond ASCII, however late that comes.

    Identities hash the text, so a guess at any but UTF-8 or a Western code page is not acted on: such an
    input is read as ASCII.
    """

    def __init__(self, ahead: Lookahead | None) -> None:
        super().__init__()
        self._ahead = ahead
        self._encoding: str | None = None

    def _buffer_decode(self, data: Any, errors: str, final: bool) -> tuple[str, int]:
        is_whole = final or len(data) >= _MAX_LINE_BYTES
        lines = data if is_whole else data[: max(map(data.rfind, _LINE_ENDS)) + 1]
        if lines.isascii():
            return lines.decode(), len(lines)
        if self._encoding is None:
            with closing(self._ahead()) if self._ahead else nullcontext(()) as rest:
                self._encoding = "utf-8" if _is_utf8(lines) else _encoding_of(chain([data], rest))
        if table := _WESTERN.get(self._encoding):
            return "".join(_western_text(line, table) for line in _LINE.findall(lines)), len(lines)
        # Files that were joined each keep their byte order mark.
        text = lines.decode(self._encoding, _ESCAPE).removeprefix("\ufeff").replace("\n\ufeff", "\n")
        return text, len(lines)


def _encoding_of(chunks: Iterable[bytes]) -> str:
    lines = list(_sample(chunks))
    if 2 * sum(map(_is_utf8, lines)) >= len(lines):
        return "utf-8"
    # Long stretches of ASCII, and numbers, would drown the words that tell.
    starts = ((line, len(line) - len(line.lstrip(_ASCII))) for line in filterfalse(_is_utf8, lines))
    sample = b"".join(line[max(0, start - 30) : start + 500] for line, start in starts)
    found = _detect(sample.translate(None, b"\x000123456789"))
    if found == "iso8859-15" or sample.decode(found, "replace") == sample.decode("iso8859-15"):
        return "iso8859-15"  # the likeliest in logs, of all that read the sample alike
    return found if found == "cp1252" else "ascii"


def _sample(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Lines that go beyond ASCII, each in a different way."""
    seen: set[bytes] = set()
    for chunk in filterfalse(bytes.isascii, chunks):
        for line in filterfalse(bytes.isascii, _LINE.findall(chunk)):
            if (beyond := line.translate(None, _ASCII)) not in seen:
                seen.add(beyond)
                yield line
            if len(seen) == _SAMPLE_LINES:
                return


def _is_utf8(data: bytes) -> bool:
    return len(data.decode(errors="ignore").encode()) == len(data)


def _western_text(line: bytes, table: str) -> str:
    """Any bytes pass for Western text, so a line that another job wrote in UTF-8 is left undecoded."""
    if line.isascii() or _is_utf8(line):
        return line.decode("ascii", _ESCAPE)
    return codecs.charmap_decode(line, _ESCAPE, table)[0]
