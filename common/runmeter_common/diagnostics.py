"""How the client speaks of its own trouble, which it never raises into the job."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runmeter_schemas.masking import mask

_MOST_OF_A_KIND = 20
_said: defaultdict[object, set[str]] = defaultdict(set)


def warn_once(text: str) -> None:
    """One line on stderr, once. Each place that calls this has its own limit, so none silences another."""
    caller = sys._getframe(1)
    said = _said[caller.f_code, caller.f_lineno]
    if text not in said and len(said) < _MOST_OF_A_KIND:
        said.add(text)
        with suppress(Exception):  # stderr may be closed or missing
            _write(f"runmeter: {' '.join(mask(text).split())}\n")


def _write(line: str) -> None:
    if (stderr := sys.__stderr__) and stderr is sys.stderr:
        # Past the buffer: a line that stuck there, on a full disk say, would make Python exit with 120.
        os.write(stderr.fileno(), line.encode(stderr.encoding, "backslashreplace"))
    else:
        sys.stderr.write(line)


def let_through(error: Exception) -> None:
    """Raise the error again if it is the job's: one of its signal handlers raised it, as timeouts do.

    A handler is known by its arguments, which include the frame that it interrupted.
    """
    trace = error.__traceback__
    while trace and (inner := trace.tb_next):
        code, variables = inner.tb_frame.f_code, inner.tb_frame.f_locals
        for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + 1]:
            given = variables.get(name)
            if (given[-1] if type(given) is tuple and given else given) is trace.tb_frame:
                raise error
        trace = inner


@contextmanager
def never_raise(action: str) -> Iterator[None]:
    """For trouble that concerns no one event. `emitter.boundary` is for the rest."""
    try:
        yield
    except Exception as error:
        let_through(error)
        with suppress(Exception):  # even its text may be out of reach
            warn_once(f"could not {action}: {type(error).__name__}: {error}")
