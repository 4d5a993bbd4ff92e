"""HTTP bodies as lists of payloads."""

import asyncio
import gzip
import io
import zlib
from collections.abc import Callable
from itertools import islice

import msgspec
from msgspec import Raw
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from runmeter_schemas.codec import AVRO_MARKER, FRAMES_TYPE, split_frames
from runmeter_schemas.limits import MAX_REQUEST_BYTES, MAX_REQUEST_ITEMS

MAX_SILENCE_S = 30  # in the middle of a body
MAX_ARRAY_VALUES = 8 * MAX_REQUEST_ITEMS  # counted before an array is split, which costs memory for each item
_GZIP_MAGIC = b"\x1f\x8b"


async def read_body(
    request: Request, limit: int = MAX_REQUEST_BYTES, make_room: Callable[[int], None] = lambda size: None
) -> bytes:
    """`make_room` is told each size that the body reaches, and may raise."""
    too_large = HTTPException(413, f"the body is over the limit of {limit:,} bytes")

    def reach(size: int) -> None:
        if size > limit:
            raise too_large
        make_room(size)

    reach(int(request.headers.get("content-length", 0)))
    received = bytearray()
    try:
        async with asyncio.timeout(MAX_SILENCE_S) as silence:
            async for chunk in request.stream():
                received += chunk
                reach(len(received))
                silence.reschedule(asyncio.get_running_loop().time() + MAX_SILENCE_S)
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, "the body stopped before its end", {"Connection": "close"}) from error
    # By content, since some OpenLineage clients compress without saying so.
    if not received.startswith(_GZIP_MAGIC):
        return bytes(received)
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(received)).read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise HTTPException(400, f"the body is not valid gzip: {error}") from error
    reach(len(body))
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
        if whole[:1] != b"[":
            return [whole]
        if whole.count(b",") > MAX_ARRAY_VALUES:
            raise HTTPException(413, f"the array has more than {MAX_ARRAY_VALUES:,} values")
        return list(map(bytes, msgspec.json.decode(whole, type=list[Raw])[: MAX_REQUEST_ITEMS + 1]))
    except (msgspec.DecodeError, RecursionError):
        lines = list(islice(filter(None, map(bytes.strip, io.BytesIO(body))), MAX_REQUEST_ITEMS + 1))
        # An indented document with a mistake in it is one bad input, not one a line.
        return [body] if lines and (lines[0] == b"{" or lines[0].startswith(b"[")) else lines
