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


def keep(spool: Path, destination: str, letters: list[DeadLetter]) -> Path:
    """Save them in a new file. Raises OSError."""
    return segments.save(folder_in(spool), destination, b"".join(map(segments.dead_letter_line, letters)))


def read(path: Path) -> list[DeadLetter]:
    """The dead letters in a file: none, if it is gone or unreadable."""
    letters: list[DeadLetter] = []
    with suppress(OSError):
        list(pack(path.read_bytes(), "json", letters))
    return letters
