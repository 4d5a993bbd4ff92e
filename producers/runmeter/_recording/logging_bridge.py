"""To and from the standard `logging` and `warnings` modules."""

import logging
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from runmeter._process.patches import Patches
from runmeter._recording import channels
from runmeter._recording.channels import Channel
from runmeter._recording.emitter import boundary
from runmeter._recording.levels import RANKS
from runmeter._recording.steps import current
from runmeter._recording.values import interpolate
from runmeter_common.diagnostics import never_raise
from runmeter_schemas.events import Event

MIRROR_LOGGER = "runmeter.job"
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}

_crossing = ContextVar("runmeter_crossing", default=False)  # so that no line comes back round
_patches = Patches()


class LogHandler(logging.Handler):
    """Sends records to the current step, in a channel named after their logger."""

    def emit(self, record: logging.LogRecord) -> None:
        _record(current().log, record)


@boundary("a line from logging")
def _record(log: Channel, record: logging.LogRecord) -> None:
    if _crossing.get() or not log.enabled(record.levelno):
        return
    fields = {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
    if record.exc_info:
        fields["exc_info"] = record.exc_info
    args = record.args if isinstance(record.args, tuple) else (record.args,) if record.args else ()
    channel = log if record.name == "root" else log.channel(record.name)
    channel.level = log._rank
    token = _crossing.set(True)
    try:
        channel.log(record.levelno, interpolate(record.msg, args), **fields)
    finally:
        _crossing.reset(token)


def capture_logging(level: int | str | None = None) -> None:
    """From now on, also record warnings and what reaches the root logger. Both still go where they went."""
    if level is not None:
        logging.getLogger().setLevel(level.upper() if isinstance(level, str) else level)
    # A handler on the root would change what is printed: `basicConfig` and `lastResort` yield to any.
    _patches.wrap(logging.Logger, "callHandlers", _around_call_handlers)
    if not isinstance(warnings.showwarning, _ShowWarning):
        warnings.showwarning = _ShowWarning(warnings.showwarning)


def _around_call_handlers(
    original: Callable[..., None], logger: logging.Logger, record: logging.LogRecord
) -> None:
    original(logger, record)
    while not any(isinstance(handler, LogHandler) for handler in logger.handlers):
        if not (logger.propagate and logger.parent):
            if logger is logging.root:
                _record(current().log, record)
            return
        logger = logger.parent


class _ShowWarning:
    def __init__(self, original: Any) -> None:
        self.original = original

    def __call__(
        self, message: Any, category: Any, filename: str, lineno: int, *rest: Any, **more: Any
    ) -> None:
        channel = current().channel("py.warnings")
        token = _crossing.set(True)
        try:
            channel.warning("%s: %s", category.__name__, message, file=filename, line=lineno)
            self.original(message, category, filename, lineno, *rest, **more)
        finally:
            _crossing.reset(token)


def mirror_to_logging(enabled: bool = True) -> None:
    """Also hand every line logged through runmeter to the logger `runmeter.job`."""
    channels.listeners[:] = [_mirror] if enabled else []


def _mirror(channel: Channel, event: Event) -> None:
    if not _crossing.get():
        token = _crossing.set(True)
        with never_raise("mirror a log line"):
            facts = {"run_id": channel.run_id, "step": event.step, "code": event.code, "data": event.data}
            logging.getLogger(MIRROR_LOGGER).log(RANKS[event.level or "info"], event.message, extra=facts)
        _crossing.reset(token)
