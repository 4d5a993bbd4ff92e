"""What `up`, `serve` and `worker` share. It needs the `server` extra."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import click

from runmeter_server.startup import ProcessError


@contextmanager
def until_stopped() -> Iterator[ExitStack]:
    """Yields a stack for what the process opens. SIGTERM unwinds it like Ctrl-C, even during the start."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), ExitStack() as stack:
            yield stack
    except ProcessError as error:
        raise click.ClickException(str(error)) from error
