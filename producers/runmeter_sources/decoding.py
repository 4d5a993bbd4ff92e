"""Bytes as text."""

import codecs
import io
import json


def _as_talend_writes(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("iso-8859-15"), error.end


# ISO-8859-15 is Talend's default and UTF-8 a setting of each job, so one shared file can hold both.
codecs.register_error("talend", _as_talend_writes)


def decoder_for(head: bytes, encoding: str | None = None) -> io.IncrementalNewlineDecoder:
    decoder = codecs.getincrementaldecoder(encoding or json.detect_encoding(head))("talend")
    return io.IncrementalNewlineDecoder(decoder, translate=True)
