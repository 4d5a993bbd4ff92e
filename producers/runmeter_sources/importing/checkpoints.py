"""How far `--follow` has got. Losing a checkpoint costs only time, since sending again is harmless."""

import os
from typing import Any

import msgspec

from runmeter.settings import Settings
from runmeter_schemas.identity import content_id

VERSION = 1


class Checkpoint:
    def __init__(self, settings: Settings, name: str) -> None:
        self.path = settings.home / "imports" / f"{content_id(settings.destination, name)}.json"

    def load(self) -> dict[str, Any]:
        try:
            saved = msgspec.json.decode(self.path.read_bytes(), type=dict[str, Any])
        except (OSError, ValueError):
            return {}
        return saved if saved.get("version") == VERSION else {}

    def save(self, **state: Any) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self.path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(msgspec.json.encode({"version": VERSION, **state}))
        draft.replace(self.path)
