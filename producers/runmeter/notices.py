"""How the client speaks of its own trouble, which it never raises into the job."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runmeter_schemas.masking import mask

_MOST_NOTICES = 20
_said: set[str] = set()


def say(text: str) -> None:
    """One line on stderr, once."""
    if text not in _said and len(_said) < _MOST_NOTICES:
        _said.add(text)
        with suppress(Exception):  # stderr may be closed or missing
            sys.stderr.write(f"runmeter: {' '.join(mask(text).split())}\n")
            sys.stderr.flush()


@contextmanager
def contained(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        say(f"could not {action}: {type(error).__name__}: {error}")
