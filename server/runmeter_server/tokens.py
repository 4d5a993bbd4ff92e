"""Who may send, read and administer."""

import hmac
import secrets
from typing import get_args

import filelock
from starlette.exceptions import HTTPException
from starlette.requests import Request

from runmeter_common.files import atomic_write
from runmeter_common.settings import Scope, SettingError, Settings

SCOPES: tuple[Scope, ...] = get_args(Scope)


class Tokens:
    """From RUNMETER_<SCOPE>_TOKEN, else from a private file that is made on first start."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        settings.served_url_file.parent.mkdir(mode=0o700, exist_ok=True)
        self._changing = filelock.FileLock(settings.home / "tokens.lock")
        with self._changing:
            for scope in SCOPES:
                if not self.of(scope):
                    self._write(scope, [_new_token(scope)])
        if set(self.of("send")) & {*self.of("read"), *self.of("admin")}:
            raise SettingError(
                "the send token is on every job host, so the read and admin tokens must differ"
            )

    def of(self, scope: Scope) -> list[str]:
        """Newest first. Read afresh each time, so that a change takes effect with no restart."""
        return self.settings.server_tokens(scope)

    def rotate(self, scope: Scope) -> str:
        """Add a new token. The old ones work until they are retired."""
        with self._changing:
            self._write(scope, [token := _new_token(scope), *self.of(scope)])
        return token

    def retire(self, scope: Scope) -> int:
        """Keep only the newest token, and return how many were dropped."""
        with self._changing:
            newest, *older = self.of(scope)
            self._write(scope, [newest])
        return len(older)

    def allows(self, token: str, scope: Scope) -> bool:
        return any(hmac.compare_digest(token.encode(), known.encode()) for known in self.of(scope))

    def require(self, request: Request, scope: Scope) -> None:
        kind, _, token = request.headers.get("authorization", "").partition(" ")
        token = token.strip() if kind.lower() == "bearer" else ""
        # An admin can download a backup, so nothing is gained by keeping it from reading.
        if self.allows(token, scope) or (scope == "read" and self.allows(token, "admin")):
            return
        if any(self.allows(token, other) for other in SCOPES):
            raise HTTPException(403, f"this needs the {scope} token, and another was given")
        problem = "the token was refused" if token else "no token was given"
        advice = f"set RUNMETER_TOKEN to what `runmeter tokens show {scope}` prints on the server"
        raise HTTPException(401, f"{problem}: {advice}", {"WWW-Authenticate": "Bearer"})

    def _write(self, scope: Scope, tokens: list[str]) -> None:
        if self.settings.given_server_tokens(scope) is not None:
            name = f"{scope.upper()}_TOKEN"
            raise SettingError(f"RUNMETER_{name} is set: change it there, with a comma between new and old")
        with atomic_write(self.settings.token_file(scope)) as file:  # no request may meet half a file
            file.writelines(f"{token}\n".encode() for token in tokens)


def _new_token(scope: Scope) -> str:
    return f"rm_{scope}_{secrets.token_urlsafe(32)}"
