"""The nearest `.env` file that can be trusted. Most are written for other programs, and hold anything."""

import codecs
import io
import os
import stat
import sys
from pathlib import Path

from runmeter_common.diagnostics import warn_once
from runmeter_common.tolerance import tolerated

_MOST_LEVELS = 32


def load(prefix: str) -> dict[str, str | None]:
    """Its variables, if any name in it has this prefix. It never raises."""
    for path in (folder / ".env" for folder in _folders()):
        with tolerated(OSError):
            if not path.is_file():
                continue
            with open(path, "rb", opener=_open_at_once) as file:
                status = os.fstat(file.fileno())
                # A stranger may have swapped it for something else meanwhile.
                doubt = _doubt(status, path.lstat()) if stat.S_ISREG(status.st_mode) else "it is not a file"
                text = _text(file.read(2**16 if doubt else -1) or b"")
            if not doubt:
                return _variables(text, path, prefix) if prefix in text else {}
            if prefix in text:
                warn_once(f"{path} is ignored, since {doubt}")
    return {}


def _folders() -> list[Path]:
    try:
        folder = Path.cwd()
    except OSError:  # it was deleted, and only a relative path still leads to those above it
        return [Path(*[os.pardir] * levels) for levels in range(1, _MOST_LEVELS)]
    return [folder, *folder.parents]


def _open_at_once(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


if sys.platform == "win32":

    def _doubt(file: os.stat_result, link: os.stat_result) -> str | None:
        return None
else:

    def _doubt(file: os.stat_result, link: os.stat_result) -> str | None:
        """Why someone but this user and root may have chosen what it says, and so where events go."""
        if not {file.st_uid, link.st_uid} <= {os.geteuid(), 0}:
            return "it belongs to another user"
        if file.st_mode & stat.S_IWOTH or (file.st_mode & stat.S_IWGRP and not _has_private_group(file)):
            return "other users may change it (`chmod go-w` mends that)"
        return None

    def _has_private_group(file: os.stat_result) -> bool:
        """Many systems give each user a group of their own, and let it write their new files."""
        import grp
        import pwd

        try:
            owner, group = pwd.getpwuid(file.st_uid), grp.getgrgid(file.st_gid)
        except KeyError:  # as in a container
            return file.st_gid == file.st_uid
        return {group.gr_name, *group.gr_mem} == {owner.pw_name}


def _text(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell writes it
        return content.decode("utf-16", "replace")
    return content.decode("utf-8-sig", "surrogateescape").replace("\0", "")


def _variables(text: str, path: Path, prefix: str) -> dict[str, str | None]:
    """`dotenv_values` would log each line that it cannot read through the job's own logging."""
    from dotenv.main import resolve_variables
    from dotenv.parser import parse_stream

    bindings = list(parse_stream(io.StringIO(text, newline=None)))
    for binding in bindings:
        if binding.error and prefix in binding.original.string:
            warn_once(
                f"{path}, line {binding.original.line}: a setting is ignored, since it is not NAME=value"
            )
    pairs = [(binding.key, binding.value) for binding in bindings if binding.key]
    return dict(resolve_variables(pairs, override=True))
