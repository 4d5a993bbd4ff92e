"""Who may send, read and administer."""

import hmac
import os
import secrets
from typing import get_args

from starlette.exceptions import HTTPException
from starlette.requests import Request

from runmeter.settings import Scope, Settings

SCOPES: tuple[Scope, ...] = get_args(Scope)


class Tokens:
    """From RUNMETER_<SCOPE>_TOKEN, else from a private file that is made on first start."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        settings.served_url_file.parent.mkdir(mode=0o700, exist_ok=True)
        for scope in SCOPES:
            if not self.of(scope):
                with open(settings.token_file(scope), "w", opener=_private) as file:
                    file.write(f"rm_{scope}_{secrets.token_urlsafe(32)}\n")

    def of(self, scope: Scope) -> list[str]:
        """Read afresh each time, so that a change takes effect with no restart."""
        if given := self.settings.get(f"{scope.upper()}_TOKEN"):
            return given.replace(",", " ").split()
        file = self.settings.token_file(scope)
        return file.read_text().split() if file.exists() else []

    def allows(self, token: str, scope: Scope) -> bool:
        return any(hmac.compare_digest(token.encode(), known.encode()) for known in self.of(scope))

    def require(self, request: Request, scope: Scope) -> None:
        kind, _, token = request.headers.get("authorization", "").partition(" ")
        token = token.strip() if kind.lower() == "bearer" else ""
        if self.allows(token, scope):
            return
        if any(self.allows(token, other) for other in SCOPES):
            raise HTTPException(403, f"this needs the {scope} token, and another was given")
        problem = "the token was refused" if token else "no token was given"
        advice = f"set RUNMETER_TOKEN to the {scope} token, from tokens/{scope} in the server's RUNMETER_HOME"
        raise HTTPException(401, f"{problem}: {advice}", {"WWW-Authenticate": "Bearer"})


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
