"""Wrap functions of the standard library for a time."""

import functools
from collections.abc import Callable
from typing import Any


class Patches:
    """The caller keeps threads from changing one set of patches at once."""

    def __init__(self) -> None:
        self._applied: dict[tuple[object, str], tuple[Any, Any]] = {}

    def wrap(self, owner: object, name: str, around: Callable[..., Any]) -> None:
        """Have `owner.name(...)` call `around(original, ...)`, unless it does already."""
        original = getattr(owner, name)
        if (applied := self._applied.get((owner, name))) and original is not applied[0]:
            return

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                return around(original, *args, **kwargs)
            except BaseException as error:
                drop_own_frames(error)
                raise

        self._applied[owner, name] = original, wrapper
        setattr(owner, name, wrapper)

    def undo(self) -> None:
        """Put the originals back. A wrapper that someone else has wrapped since must stay, for now."""
        for (owner, name), (original, wrapper) in list(self._applied.items()):
            if getattr(owner, name, None) is wrapper:
                setattr(owner, name, original)
                self._applied.pop((owner, name), None)


def drop_own_frames(error: BaseException) -> None:
    """Take runmeter's wrappers out of the traceback of an exception that a bare `raise` will pass on.

    On Python 3.10 they stay, as `raise` has its own copy of the traceback.
    """
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__name__", "").startswith("runmeter."):
        trace = trace.tb_next
    BaseException.with_traceback(error, trace)  # assigning would fail on a frozen dataclass
