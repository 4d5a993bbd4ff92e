"""Limits that apply before any route or token is looked at."""

import time
from collections import Counter

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from runmeter_common.settings import Settings
from runmeter_streams import metrics

MAX_HEADER_BYTES = 2**20


class BoundedHeaders(HttpToolsProtocol):
    """Drops a connection whose headers pass MAX_HEADER_BYTES.

    uvicorn has that setting only for h11, which is several times slower than this parser.
    """

    bytes_since_progress = 0

    def data_received(self, data: bytes | memoryview) -> None:
        self.bytes_since_progress += len(data)
        super().data_received(data)
        if self.bytes_since_progress > MAX_HEADER_BYTES:
            self.transport.abort()

    def on_body(self, body: bytes) -> None:
        self.bytes_since_progress = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self.bytes_since_progress = 0
        super().on_message_complete()


class Throttle:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app = app
        self.limit = settings.rate_limit
        self.second = 0
        self.requests: Counter[str] = Counter()  # in this second, by address

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                metrics.RESPONSES.labels(message["status"]).inc()
            await send(message)

        app = self.app
        if scope["type"] == "http" and scope["path"] != "/healthz" and self._is_over(scope["client"][0]):
            problem = f"this address is over the limit of {self.limit:,} requests a second"
            app = JSONResponse({"error": problem}, 429, {"Retry-After": "1"})
        await app(scope, receive, counted)

    def _is_over(self, address: str) -> bool:
        if (second := int(time.monotonic())) != self.second:
            self.second, self.requests = second, Counter()
        self.requests[address] += 1
        return self.requests[address] > self.limit
