"""Bytes as text, in the encoding that the user gives or chardet finds.

Bytes that cannot be read become lone surrogates, as with Python's "surrogateescape". No event can hold
those, so the row that has them is refused and the others load.
"""

import codecs
import io
import re
from functools import lru_cache
from typing import Any

UNDECODED = re.compile("[\udc80-\udcff]")
OTHER_ENCODING = (
    "the text seems to be in another encoding: name it with `runmeter import --encoding`, or send UTF-8. "
    "Add --replace if the file has been imported before"
)

# What Talend, Hop, R and spreadsheets write unless they are told otherwise.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "iso8859-15", "cp1252")
# Any bytes are valid ISO-8859-15. This is what other encodings look like in it, and Western words do not.
_GARBLED = re.compile(
    r"""
    # A control character, or a sign inside a word.
    [\x80-\x9f] | [^\W\d][\u201aƒ„”†‡\u02c6‰¡-¦¨©¬¯±³¶\xb8¹¼¾¿\xd7÷][a-zà-ÿ]
    # A word with no plain letter, unless its letters are those of one language.
    | (?<![A-Za-z\x80-\uffff])(?!(?i:þ.|[äöüßåæø]+|[àçèéêù]+|(.)\1+)\b)(?=[^\0-\x7f]{0,9}[À-ÿ])
      [^\0-\xa0¡¿«“\u2018][^\0-\xa0\u2019”»…]++(?![A-Za-z])
    # Czech and Turkish letters, in places where no Western language has them.
    | [ìù][a-z] | [øèì]\w{0,9}[áíý] | [a-z]{2}[ýþ](?![a-z]) | ý\w{0,9}[ýþüç]
    """,
    re.VERBOSE,
)
_LINE_ENDS = b"\n\r}"  # JSON may have no others
_LINE = re.compile(b"[^%s]*[%s]?" % (_LINE_ENDS, _LINE_ENDS))
_BEYOND_ASCII = re.compile(rb"[\x80-\xff]")
_MAX_LINE_BYTES = 2**26
_ESCAPE = "runmeter.undecoded"


def _escape(error: Any) -> tuple[str, int]:
    """Unlike "surrogateescape", this also takes the low bytes of a broken UTF-16 character."""
    return "".join(chr(0xDC80 | byte) for byte in error.object[error.start : error.end]), error.end


codecs.register_error(_ESCAPE, _escape)


@lru_cache(maxsize=4096)
def _encoding_of(sample: bytes) -> str:
    """One of `_ENCODINGS`, or ASCII, which reads none of its letters, for a text in any other."""
    import chardet  # its models take 40 MB, which plain ASCII is spared

    found = chardet.detect(sample, include_encodings=_ENCODINGS, no_match_encoding="iso8859-15")
    encoding = found["encoding"] or "utf-8"
    is_unicode = encoding.lower().startswith("utf")
    return "ascii" if not is_unicode and _GARBLED.search(sample.decode(encoding, "replace")) else encoding


def _text_of(line: bytes) -> str:
    if line.isascii() or not (first := _BEYOND_ASCII.search(line)):
        return line.decode()
    # Without their ids and numbers, most lines have been seen before. With NULs, one would pass for UTF-16.
    sample = line[max(0, first.start() - 30) : first.start() + 500].translate(None, b"\x000123456789")
    return line.decode(_encoding_of(sample), _ESCAPE)


class _LineByLine(codecs.BufferedIncrementalDecoder):
    """Jobs that share a file each have their own encoding, and a line must read the same as it grows."""

    def _buffer_decode(self, data: Any, errors: str, final: bool) -> tuple[str, int]:
        if not final and len(data) < _MAX_LINE_BYTES:
            data = data[: max(map(data.rfind, _LINE_ENDS)) + 1]
        return "".join(map(_text_of, [data] if data.isascii() else _LINE.findall(data))), len(data)


def decoder_for(head: bytes, encoding: str | None = None) -> io.IncrementalNewlineDecoder:
    if encoding is None and b"\0" in head[:64]:  # UTF-16 cannot be split into lines before it is decoded
        encoding = _encoding_of(head[:1000])
    decoder = codecs.getincrementaldecoder(encoding) if encoding else _LineByLine
    return io.IncrementalNewlineDecoder(decoder(_ESCAPE), translate=True)


def decode(content: bytes, encoding: str | None = None) -> str:
    return decoder_for(content, encoding).decode(content, final=True)
