"""A limit on each client's requests, in front of every route."""

import time
from collections import Counter

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from runmeter.settings import SettingError, Settings
from runmeter_streams import metrics

REQUESTS_A_SECOND = 5000


class Throttle:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app = app
        given = settings.get("RATE_LIMIT") or str(REQUESTS_A_SECOND)
        if not given.isdecimal() or not int(given):
            raise SettingError("RUNMETER_RATE_LIMIT must be a whole number of requests a second, 1 or more")
        self.limit = int(given)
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
