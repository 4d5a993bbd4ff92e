"""The HTTP routes that take events. Each answers once they are durable."""

import asyncio
import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from runmeter_common.http_client import ServerError
from runmeter_common.senders import DeliveryError
from runmeter_common.settings import Settings
from runmeter_schemas.arrival import Arrival
from runmeter_schemas.events import DeadLetter
from runmeter_schemas.identity import content_id
from runmeter_schemas.limits import MAX_REQUEST_BYTES
from runmeter_schemas.masking import mask
from runmeter_server.gateway.batcher import Receipt, RequestBatcher
from runmeter_server.gateway.bodies import read_body, split_events
from runmeter_server.tokens import Tokens
from runmeter_sources.parsing.zones import configured_timezone
from runmeter_sources.registry import SOURCES
from runmeter_streams.decode.confluent import RegistryDecoder
from runmeter_streams.decode.raw_batch import NATIVE, REFUSED, RawBatch
from runmeter_warehouse.errors import WarehouseError

log = logging.getLogger(__name__)

MAX_HELD_BYTES = 4 * MAX_REQUEST_BYTES
MAX_HELD_REQUESTS = 2000
_BYTES_AN_ITEM = 100  # what an item costs to hold, however short it is
_RETRY = {"Retry-After": "2"}


class Gateway:
    def __init__(self, settings: Settings, tokens: Tokens, batcher: RequestBatcher) -> None:
        self.settings = settings
        self.tokens = tokens
        self.batcher = batcher
        self.registry_decoder = RegistryDecoder(settings)
        self.held_requests = self.held_bytes = 0
        self.routes = [
            Route("/api/v1/events", self.events, methods=["POST"]),
            Route("/api/v1/refused", self.refused, methods=["POST"]),
            Route("/api/v1/raw/{source}", self.raw, methods=["POST"]),
            Route("/api/v1/lineage", self.lineage, methods=["POST"]),
            Route("/api/v1/lineage/batch", self.lineage_batch, methods=["POST"]),
        ]

    async def events(self, request: Request) -> Response:
        content_type = request.headers.get("content-type", "")
        return _answer(await self._take(request, NATIVE, lambda body: split_events(body, content_type)))

    async def refused(self, request: Request) -> Response:
        await self._take(request, REFUSED, _split_dead_letters)
        return _answer(Receipt())

    async def raw(self, request: Request) -> Response:
        self.tokens.require(request, "send")
        if (source := request.path_params["source"]) not in SOURCES:
            raise HTTPException(404, f"unknown source {source!r}; known: {', '.join(SOURCES)}")
        return _answer(await self._take(request, source, lambda body: [body]))

    async def lineage(self, request: Request) -> Response:
        return _answer(await self._take(request, "openlineage", lambda body: [body]))

    async def lineage_batch(self, request: Request) -> Response:
        """Answers as OpenLineage's specification asks."""
        items: list[bytes] = []

        def split(body: bytes) -> list[bytes]:
            items.extend(split_events(body, ""))
            return items

        receipt = await self._take(request, "openlineage", split)
        failed = {index: mask(letter.reason) for index, letter in receipt.dead_letters}
        return JSONResponse(
            {
                "status": "partial_success" if failed else "success",
                "summary": {
                    "received": len(items),
                    "successful": len(items) - len(failed),
                    "failed": len(failed),
                },
                "failed_events": [
                    {"index": index, "reason": reason, "retriable": False} for index, reason in failed.items()
                ],
            }
        )

    async def _take(self, request: Request, source: str, split: Callable[[bytes], list[bytes]]) -> Receipt:
        self.tokens.require(request, "send")
        with self._room() as make_room:
            body = await read_body(request, make_room=make_room)
            inputs = self._inputs(request, source, body, split(body))
            make_room(len(body) + _BYTES_AN_ITEM * len(inputs.payloads))
            try:
                if self.registry_decoder.registry:
                    inputs = await asyncio.to_thread(self.registry_decoder.decode_framed, inputs)
                return await self.batcher.submit(inputs)
            except (WarehouseError, DeliveryError, ServerError) as error:
                log.warning("could not take events: %s", error)
                raise HTTPException(503, "the events could not be stored; send them again", _RETRY) from error

    def _inputs(self, request: Request, source: str, body: bytes, payloads: list[bytes]) -> RawBatch:
        retry_key = request.headers.get("idempotency-key")
        request_id = content_id(retry_key, body.decode("latin-1")) if retry_key else secrets.token_hex(16)
        timezone = request.query_params.get("timezone") or configured_timezone(self.settings, source)
        now = time.time_ns() // 1000

        occurrences = cache(lambda: _occurrences(payloads))

        def arrival(index: int) -> Arrival:
            origin = f"HTTP request {request_id[:12]}" + (f", item {index + 1}" if len(payloads) > 1 else "")
            key = f"{request_id}/{index}" if retry_key or source not in SOURCES else ""
            return Arrival(origin, key, now, timezone, index, None if retry_key else occurrences()[index])

        return RawBatch(payloads, [source] * len(payloads), [now] * len(payloads), arrival)

    @contextmanager
    def _room(self) -> Iterator[Callable[[int], None]]:
        """Count a request as held. What is yielded raises its share of memory to a size."""
        share = 0

        def grow(size: int) -> None:
            nonlocal share
            more = max(0, size - share)
            if self.held_requests > MAX_HELD_REQUESTS or self.held_bytes + more > MAX_HELD_BYTES:
                raise HTTPException(503, "the server is busy; send this again", _RETRY)
            self.held_bytes += more
            share += more

        self.held_requests += 1
        try:
            yield grow
        finally:
            self.held_requests -= 1
            self.held_bytes -= share


def _occurrences(payloads: list[bytes]) -> list[int]:
    counters: dict[bytes, Iterator[int]] = defaultdict(count)
    return [next(counters[payload]) for payload in payloads]


def _split_dead_letters(body: bytes) -> list[bytes]:
    try:
        return [msgspec.msgpack.encode(letter) for letter in msgspec.json.decode(body, type=list[DeadLetter])]
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise HTTPException(400, str(error)) from error


def _answer(receipt: Receipt) -> Response:
    refused = [
        {"origin": letter.origin, "reason": mask(letter.reason)[:2000]}
        | ({"code": letter.code} if letter.code else {})
        for _, letter in receipt.dead_letters
    ]
    return JSONResponse({"accepted": receipt.accepted, "refused": refused}, 422 if refused else 200)
