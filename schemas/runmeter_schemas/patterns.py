"""Regular expressions that may have possessive repeats on any supported Python."""

import re
import sys
from typing import Any, AnyStr, cast

if sys.version_info >= (3, 11):
    _compile = re.compile
else:

    def _compile(pattern: Any, flags: int) -> Any:
        import regex  # slow to load

        renumbered = sum(getattr(regex, str(flag.name)) for flag in re.RegexFlag if flags & flag)
        return regex.compile(pattern, renumbered)


class _Deferred:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern, self.flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, method := getattr(_compile(self.pattern, self.flags), name))
        return method


def pattern_of(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """As `re.compile`, but on first use. A job needs few patterns, and all would double its import time."""
    return cast("re.Pattern[AnyStr]", _Deferred(pattern, flags))
