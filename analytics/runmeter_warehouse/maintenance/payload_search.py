"""Find runs and records in a dead letter's payload. It is often malformed, so it is searched as text."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress

from xxhash import xxh3_64_intdigest

from runmeter_schemas.codec import AVRO_MARKER, REGISTRY_MARKER

# The same number as `payload_key` gives.
PAYLOAD_KEY = "toInt64(bitShiftRight(xxh3(payload), 1))"

_AVRO_HEADS = {AVRO_MARKER: 10, REGISTRY_MARKER: 5}  # in bytes. The run's id comes next
_RUN_IN_JSON = re.compile(rb'(?:"run_id"|"run"\s*:\s*\{[^{}]*?"id")\s*:\s*("(?:[^"\\]|\\.)*")')
_RUN_HEADER = re.compile(r'"run"\s*:\s*\{\s*"id"')
_COPY = re.compile(rb' bytes cut\] |"(?:message|text)\\*":\s*\\*"[^"\\]*\{\\+"')
_SUMMARY = re.compile(rb'"kind"\s*:\s*"summary"')
_ENCODINGS = ("utf-8", "cp1252", "utf-16-le", "utf-16-be")
_ESCAPES = re.compile(r"(?:\\+u[0-9a-fA-F]{4})+|\\+[nrt]")
_QUOTING = str.maketrans("", "", "\\'")


def payload_key(payload: bytes) -> int:
    return xxh3_64_intdigest(payload) >> 1


def named_run(payload: bytes) -> str | None:
    """The id of the run that a message, a flat event or an item of the watch is about."""
    with suppress(ValueError, IndexError):
        for marker, start in _AVRO_HEADS.items():
            if payload.startswith(marker):
                return _avro_string(payload, start)
        if found := _RUN_IN_JSON.search(payload):
            return str(json.loads(found[1]).encode(errors="replace").decode())
    return None


def holds_copy(payload: bytes) -> bool:
    """Whether a message in it may be a copy of records."""
    return _COPY.search(payload) is not None


def holds_records(payload: bytes) -> bool:
    """Whether it may hold a summary's records, or a copy of them."""
    is_avro = payload.startswith(tuple(_AVRO_HEADS))
    return b'{"' in payload if is_avro else bool(_SUMMARY.search(payload)) or holds_copy(payload)


def record_test(
    fields: Mapping[str, str], object_name: str | None, any_case: bool
) -> Callable[[bytes], bool]:
    """A test for JSON with these values, however CSV, SQL or other JSON has quoted and escaped it."""
    patterns = [
        rf'"{_literal(name)}"\s*:\s*(?:\[[^\]]{{0,10000}}?(?<![^\[,\s]))?'
        rf'(?:"{_literal(value)}"|{_literal(value)}(?:\.0*)?(?![^\s,}}\]"]))'
        for name, value in fields.items()
    ]
    wanted = [re.compile(pattern, re.IGNORECASE if any_case else 0) for pattern in patterns]
    if object_name:
        wanted.append(re.compile(_literal(object_name), re.IGNORECASE))

    def holds(payload: bytes) -> bool:
        encodings = _ENCODINGS[: 4 if b"\0" in payload else 1 if payload.isascii() else 2]
        texts = (_RUN_HEADER.sub("", _plain(payload.decode(name, errors="replace"))) for name in encodings)
        return any(all(pattern.search(text) for pattern in wanted) for text in texts)

    return holds


def _plain(text: str) -> str:
    """Without escapes, and with a run of double quotes as one."""
    unescaped = _ESCAPES.sub(lambda found: json.loads('"' + re.sub(r"\\+", r"\\", found[0]) + '"'), text)
    return re.sub('"+', '"', unescaped.translate(_QUOTING))


def _literal(text: str) -> str:
    return re.escape(_plain(text).strip('"'))


def _avro_string(payload: bytes, start: int) -> str:
    """Of at most 8 kB, so that its length takes one byte or two."""
    doubled = payload[start]
    if doubled >= 0x80:
        start += 1
        doubled += (payload[start] - 1) << 7
    return payload[start + 1 :][: doubled // 2].decode()
