"""HTTP bodies as lists of payloads."""

import gzip
import io
import zlib
from itertools import islice

import msgspec
from msgspec import Raw
from starlette.exceptions import HTTPException
from starlette.requests import Request

from runmeter_schemas.codec import AVRO_MARKER, FRAMES_TYPE, split_frames
from runmeter_schemas.limits import MAX_REQUEST_BYTES, MAX_REQUEST_ITEMS

_GZIP_MAGIC = b"\x1f\x8b"


async def read_body(request: Request, limit: int = MAX_REQUEST_BYTES) -> bytes:
    too_large = HTTPException(413, f"the body is over the limit of {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    received = bytearray()
    async for chunk in request.stream():
        received += chunk
        if len(received) > limit:
            raise too_large
    # By content, since some OpenLineage clients compress without saying so.
    if not received.startswith(_GZIP_MAGIC):
        return bytes(received)
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(received)).read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise HTTPException(400, f"the body is not valid gzip: {error}") from error
    if len(body) > limit:
        raise too_large
    return body


def split_events(body: bytes, content_type: str) -> list[bytes]:
    if content_type == FRAMES_TYPE:
        payloads = list(islice(split_frames(body), MAX_REQUEST_ITEMS + 1))
    else:
        payloads = [body] if body.startswith(AVRO_MARKER) else _split_json(body.removeprefix(b"\xef\xbb\xbf"))
    if len(payloads) > MAX_REQUEST_ITEMS:
        raise HTTPException(413, f"the body has more than {MAX_REQUEST_ITEMS:,} items")
    return payloads


def _split_json(body: bytes) -> list[bytes]:
    try:
        whole = bytes(msgspec.json.decode(body, type=Raw))
        return list(map(bytes, msgspec.json.decode(whole, type=list[Raw]))) if whole[:1] == b"[" else [whole]
    except (msgspec.DecodeError, RecursionError):
        lines = list(islice(filter(None, map(bytes.strip, io.BytesIO(body))), MAX_REQUEST_ITEMS + 1))
        # An indented document with a mistake in it is one bad input, not one a line.
        return [body] if lines and (lines[0] == b"{" or lines[0].startswith(b"[")) else lines
