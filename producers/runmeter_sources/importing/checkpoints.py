"""How far `--follow` has got. Losing a checkpoint costs only time, since sending again is harmless."""

from contextlib import suppress
from typing import Any

import msgspec

from runmeter_common.files import atomic_write
from runmeter_schemas.identity import content_id
from runmeter_sources.importing.session import Session

VERSION = 1


class Checkpoint:
    def __init__(self, session: Session, name: str) -> None:
        self.session = session
        options, settings = session.options, session.options.settings
        # With another zone everything is sent again, so that the server can refuse to mix them.
        zones = sorted(
            f"{key}={value}" for key, value in settings.values.items() if key.startswith("TIMEZONE")
        )
        # Rows that were refused for want of one of these options are read again once it is given.
        reading = [
            str(given) for given in (options.encoding, options.day_first, options.source) if given is not None
        ]
        key = content_id(settings.destination, name, options.timezone or "", *zones, *reading)
        self.path = settings.home / "imports" / f"{key}.json"

    def load(self) -> dict[str, Any]:
        try:
            saved = msgspec.json.decode(self.path.read_bytes(), type=dict[str, Any])
        except (OSError, ValueError):
            return {}
        return saved if saved.get("version") == VERSION else {}

    def save(self, **state: Any) -> None:
        """Takes effect at the session's next flush, once what it stands for has been accepted."""
        self.session.after_flush.append(lambda: self._write(state))

    def _write(self, state: dict[str, Any]) -> None:
        with suppress(OSError):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with atomic_write(self.path) as file:
                file.write(msgspec.json.encode({"version": VERSION, **state}))
