"""Bytes as text, in the encoding that the user gives or chardet finds."""

import codecs
import io
import re
from functools import lru_cache
from typing import Any

# What Talend, Hop, R and spreadsheets write unless they are told otherwise.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "iso8859-15", "cp1252")
_LINE_ENDS = b"\n\r}"  # JSON may have no others
_LINE = re.compile(b"[^%s]*[%s]?" % (_LINE_ENDS, _LINE_ENDS))
_BEYOND_ASCII = re.compile(rb"[\x80-\xff]")
_MAX_LINE_BYTES = 2**26


@lru_cache(maxsize=4096)
def _encoding_of(sample: bytes) -> str:
    import chardet  # its models take 40 MB, which plain ASCII is spared

    found = chardet.detect(sample, include_encodings=_ENCODINGS, no_match_encoding="iso8859-15")
    return found["encoding"] or "utf-8"


def _text_of(line: bytes) -> str:
    if line.isascii() or not (first := _BEYOND_ASCII.search(line)):
        return line.decode()
    # Without their ids and numbers, most lines have been seen before. With NULs, one would pass for UTF-16.
    sample = line[max(0, first.start() - 30) : first.start() + 500].translate(None, b"\x000123456789")
    return line.decode(_encoding_of(sample), "replace")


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
    return io.IncrementalNewlineDecoder(decoder("replace"), translate=True)
