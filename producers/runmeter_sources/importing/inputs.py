"""Read everything that was asked for, once."""

import io
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import cast

from runmeter_sources.importing import files
from runmeter_sources.importing.session import Session

STDIN = "-"


def read_all(session: Session, inputs: Iterable[str]) -> None:
    for name in inputs:
        if name == STDIN:
            with files.reporting(session, "standard input", named=True):
                files.read_stream(session, "standard input", cast(io.BufferedReader, sys.stdin.buffer))
        else:
            for path in files.files_under(Path(name)):
                with files.reporting(session, str(path), named=path == Path(name)):
                    files.read_file(session, path)
    session.flush()
