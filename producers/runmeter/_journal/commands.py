"""How to start this process's program again."""

import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from runmeter._journal.entries import JournalHeader
from runmeter._recording.lifetime import is_worker
from runmeter._recording.values import safe_command, valid_text


def note_command(header: JournalHeader) -> None:
    """Put the command and its folder in the header. Secrets stay out, so such a command must be retyped."""
    header.cwd = first_folder()
    if is_worker() or hasattr(sys, "ps1") or "ipykernel" in sys.modules or sys.argv[:1] in ([], [""], ["-"]):
        return
    command = [sys.executable, *sys.orig_argv[1:]]
    header.command = safe_command(command)
    header.command_is_masked = header.command != command


@cache
def first_folder() -> str | None:
    """Where the process began, which a job may have left since. Python keeps traces of it."""
    main = sys.modules.get("__main__")
    file = getattr(main, "__file__", None) or ""
    if sys.argv and file.endswith(os.sep + sys.argv[0]):
        return valid_text(file.removesuffix(sys.argv[0]))
    is_module = getattr(main, "__spec__", None) and not getattr(sys.flags, "safe_path", False)  # python -m
    if is_module and sys.path[0] and file.startswith(sys.path[0] + os.sep):
        return valid_text(sys.path[0])
    with suppress(OSError):
        return valid_text(Path.cwd())
    return None
