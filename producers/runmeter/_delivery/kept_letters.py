"""Dead letters that the destination has not taken. They stay on the host, where `doctor` shows them.

They are segments that hold only dead letters, in a folder of their own so that they hold up no events.
"""

from contextlib import suppress
from pathlib import Path

from runmeter._delivery import segments
from runmeter._delivery.packing import pack
from runmeter_schemas.events import DeadLetter


def folder_in(spool: Path) -> Path:
    return spool / "set-aside"


def keep(spool: Path, destination: str, dead_letters: list[DeadLetter]) -> Path:
    """Raises OSError."""
    return segments.save(
        folder_in(spool), destination, b"".join(map(segments.dead_letter_line, dead_letters))
    )


def read(path: Path) -> list[DeadLetter]:
    """Nothing, if the file is gone or unreadable."""
    dead_letters: list[DeadLetter] = []
    with suppress(OSError):
        list(pack(path.read_bytes(), "json", dead_letters))
    return dead_letters
