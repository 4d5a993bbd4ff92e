"""`${NAME}` in a destination comes from the environment, and is kept out of every message."""

import os
import re
from urllib.parse import quote, unquote

from runmeter_common.settings import PREFIX, SettingError, Settings
from runmeter_schemas.masking import MASK, mask


class Secrets:
    """Those of one destination."""

    def __init__(self, settings: Settings, place: str) -> None:
        self.variables = {PREFIX + name: value for name, value in settings.values.items()} | dict(os.environ)
        self.place = place
        self.hidden: set[str] = set()

    def expand(self, key: str, text: str) -> str:
        def value_of(match: re.Match[str]) -> str:
            if not (value := self.variables.get(match[1], "").strip()):
                raise SettingError(
                    f"{self.place}.{key} needs the environment variable {match[1]}, which is not set"
                )
            self.hidden.add(value)
            return value

        return re.sub(r"\$\{(\w+)\}", value_of, text)

    def secret(self, key: str, text: str) -> str:
        """Expand a URL or a header. Any part of one may be a token, even what stands for the host."""
        value = self.expand(key, text)
        password = re.findall(r"://[^:/]*:(.+)@", value)
        pieces = [piece for piece in re.split(r"[/?&=@:\s]", value.split("://")[-1]) if len(piece) >= 6]
        path = re.findall(r"://[^/]*(/.+)", value)
        for piece in (value, *password, *path, *pieces):
            self.hidden |= {piece, unquote(piece), quote(piece)}
        return value

    def scrub(self, text: str) -> str:
        for piece in sorted(self.hidden, key=len, reverse=True):
            text = text.replace(piece, MASK)
        return mask(text)
