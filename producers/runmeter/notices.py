"""How the client speaks of its own trouble, which it never raises into the job."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runmeter_schemas.masking import mask

_MOST_OF_A_KIND = 20
_said: defaultdict[object, set[str]] = defaultdict(set)


def say(text: str) -> None:
    """One line on stderr, once. Each place that calls this has its own limit, so none silences another."""
    caller = sys._getframe(1)
    said = _said[caller.f_code, caller.f_lineno]
    if text not in said and len(said) < _MOST_OF_A_KIND:
        said.add(text)
        with suppress(Exception):  # stderr may be closed or missing
            _write(f"runmeter: {' '.join(mask(text).split())}\n")


def _write(line: str) -> None:
    if sys.stderr is sys.__stderr__:
        # Past the buffer: a line that stuck there, on a full disk say, would make Python exit with 120.
        os.write(sys.stderr.fileno(), line.encode(sys.stderr.encoding, "backslashreplace"))
    else:
        sys.stderr.write(line)


@contextmanager
def contained(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        with suppress(Exception):  # even its text may be out of reach
            say(f"could not {action}: {type(error).__name__}: {error}")
