"""Who may see the pages.

A browser never keeps the read token. Its cookie, and the code in a sign-in link, are passes: an expiry
time signed with the token. Rotating the token ends them, on every server that shares it.
"""

import hmac
import secrets
import time
from functools import cache

from starlette.requests import Request
from starlette.responses import Response

from runmeter_server.tokens import Tokens
from runmeter_web.requests import is_cross_origin

LINK_S = 15 * 60
SESSION_S = 30 * 24 * 3600


def sign_in_path(token: str) -> str:
    """Signs one browser in, within LINK_S."""
    return f"/sign-in?code={_issue(token, 'link', LINK_S)}"


class Sessions:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.used_codes: set[str] = set()

    def admits(self, request: Request) -> bool:
        """Raises HTTPException if the request gives a token that cannot read."""
        if request.headers.get("authorization", "").lower().startswith("bearer"):
            self.tokens.require(request, "read")
            return True
        # Another site may link to a page, as a notification does, but not load one.
        if is_cross_origin(request) and request.headers.get("sec-fetch-dest") != "document":
            return False
        return self._signer(request.cookies.get(_cookie_name(request), ""), "session") is not None

    def redeem(self, code: str) -> str | None:
        """The token that a link's code stands for, the first time only."""
        if code in self.used_codes or not (token := self._signer(code, "link")):
            return None
        self.used_codes.add(code)
        return token

    def begin(self, request: Request, response: Response, token: str) -> None:
        response.set_cookie(
            _cookie_name(request),
            _issue(token, "session", SESSION_S),
            max_age=SESSION_S,
            httponly=True,
            samesite="lax",
            secure="https" in (request.url.scheme, request.headers.get("x-forwarded-proto")),
        )

    def end(self, request: Request, response: Response) -> None:
        response.delete_cookie(_cookie_name(request))

    def _signer(self, given: str, purpose: str) -> str | None:
        claim = given.rpartition(".")[0]
        for token in self.tokens.of("read"):
            if hmac.compare_digest(given.encode(), _signed(token, purpose, claim).encode()):
                return token if int(claim.partition(".")[0]) > time.time() else None
        return None


def _issue(token: str, purpose: str, lifetime_s: int) -> str:
    return _signed(token, purpose, f"{int(time.time()) + lifetime_s}.{secrets.token_hex(4)}")


def _signed(token: str, purpose: str, claim: str) -> str:
    return f"{claim}.{hmac.digest(token.encode(), f'{purpose} {claim}'.encode(), 'sha256')[:16].hex()}"


def _cookie_name(request: Request) -> str:
    """Two servers on one host keep separate sessions."""
    return f"runmeter_session_{request.url.port or ''}"


sessions_of = cache(Sessions)
