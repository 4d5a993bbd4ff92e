"""Who may see the pages.

A browser never keeps the read token. Its cookie, and the code in a sign-in link, are signed with the token,
so retiring the token ends them, on every server that shares it.
"""

import hashlib
import secrets
from contextlib import suppress
from typing import Literal

from itsdangerous import BadSignature, TimestampSigner
from starlette.requests import Request
from starlette.responses import Response

from runmeter_server.tokens import Tokens
from runmeter_web.requests import is_cross_origin

Purpose = Literal["link", "session"]
LIFETIMES_S: dict[Purpose, int] = {"link": 15 * 60, "session": 30 * 24 * 3600}


def sign_in_path(token: str) -> str:
    """A link that signs one browser in."""
    return f"/sign-in?code={_issue(token, 'link')}"


class Sessions:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.used_nonces: set[str] = set()

    def is_signed_in(self, request: Request) -> bool:
        """Raises HTTPException if the request gives a token that cannot read."""
        if request.headers.get("authorization", "").lower().startswith("bearer"):
            self.tokens.require(request, "read")
            return True
        # Another site may link to a page, as a notification does, but not load one.
        if is_cross_origin(request) and request.headers.get("sec-fetch-dest") != "document":
            return False
        return self._token_of(request.cookies.get(_cookie_name(request), ""), "session") is not None

    def redeem(self, code: str) -> str | None:
        """The token that a link's code stands for, the first time only."""
        nonce = code.partition(".")[0]  # not the whole code: base64 has several spellings of a signature
        if nonce in self.used_nonces or not (token := self._token_of(code, "link")):
            return None
        self.used_nonces.add(nonce)
        return token

    def _token_of(self, signed: str, purpose: Purpose) -> str | None:
        """The read token that signed this, unless it has expired."""
        for token in self.tokens.of("read"):
            with suppress(BadSignature):
                _signer(token, purpose).unsign(signed, LIFETIMES_S[purpose])
                return token
        return None


def begin_session(request: Request, response: Response, token: str) -> None:
    response.set_cookie(
        _cookie_name(request),
        _issue(token, "session"),
        max_age=LIFETIMES_S["session"],
        httponly=True,
        samesite="lax",
        secure="https" in (request.url.scheme, request.headers.get("x-forwarded-proto")),
    )


def end_session(request: Request, response: Response) -> None:
    response.delete_cookie(_cookie_name(request))


def _issue(token: str, purpose: Purpose) -> str:
    return _signer(token, purpose).sign(secrets.token_hex(8)).decode()


def _signer(token: str, purpose: Purpose) -> TimestampSigner:
    return TimestampSigner(token, salt=purpose, key_derivation="hmac", digest_method=hashlib.sha256)


def _cookie_name(request: Request) -> str:
    """Two servers on one host keep separate sessions."""
    return f"runmeter_session_{request.url.port or ''}"
