"""How to start this process's program again."""

import os
import sys
from pathlib import Path

from runmeter.journal.entries import Header
from runmeter.lifetime import is_worker
from runmeter.values import valid_text
from runmeter_schemas.masking import mask_value


def note_command(header: Header) -> None:
    """Secrets stay out of the journal, so a command that holds one has to be given again."""
    header.cwd = valid_text(_first_folder())
    if is_worker() or hasattr(sys, "ps1") or "ipykernel" in sys.modules or sys.argv[:1] in ([], [""], ["-"]):
        return
    command = [sys.executable, *sys.orig_argv[1:]]
    header.command = mask_value([valid_text(word) for word in command])
    header.command_is_masked = header.command != command


def _first_folder() -> str:
    """Where the process began, which a job may have left since. Python joined it to the script's name."""
    main = sys.modules.get("__main__")
    file = getattr(main, "__file__", None) or ""
    for word in sys.orig_argv[1:]:
        if file.endswith(os.sep + word):
            return file.removesuffix(word)
    if getattr(main, "__spec__", None) and sys.path and file.startswith(sys.path[0] + os.sep):  # python -m
        return sys.path[0] if not sys.flags.safe_path and sys.path[0] else str(Path.cwd())
    return str(Path.cwd())
