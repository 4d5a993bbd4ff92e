"""To and from the standard `logging` and `warnings` modules."""

import logging
import warnings
from contextvars import ContextVar
from typing import Any

from runmeter import channels, context
from runmeter.channels import Channel
from runmeter.levels import RANKS
from runmeter.notices import contained
from runmeter.values import interpolate
from runmeter_schemas.events import Event

MIRROR_LOGGER = "runmeter.job"
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}

_crossing = ContextVar("runmeter_crossing", default=False)  # so that no line comes back round


class LogHandler(logging.Handler):
    """Sends records to the current step, in a channel named after their logger."""

    def emit(self, record: logging.LogRecord) -> None:
        if _crossing.get():
            return
        token = _crossing.set(True)
        with contained("record a log line"):
            log = context.current().log
            if log.enabled(record.levelno):
                fields = {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
                if record.exc_info:
                    fields["exc_info"] = record.exc_info
                args = (
                    record.args if isinstance(record.args, tuple) else (record.args,) if record.args else ()
                )
                channel = log if record.name == "root" else log.channel(record.name)
                channel.level = log._rank
                channel.log(record.levelno, interpolate(record.msg, args), **fields)
        _crossing.reset(token)


def capture_logging(level: int | str | None = None) -> None:
    """Record `logging` records and warnings too, which still go where they went. Set up `logging` first."""
    root = logging.getLogger()
    if level is not None:
        root.setLevel(level.upper() if isinstance(level, str) else level)
    if not any(isinstance(handler, LogHandler) for handler in root.handlers):
        if not root.handlers and logging.lastResort:
            root.addHandler(logging.lastResort)  # it serves only while there is no other handler
        root.addHandler(LogHandler())
    if not isinstance(warnings.showwarning, _ShowWarning):
        warnings.showwarning = _ShowWarning(warnings.showwarning)


class _ShowWarning:
    def __init__(self, original: Any) -> None:
        self.original = original

    def __call__(
        self, message: Any, category: Any, filename: str, lineno: int, *rest: Any, **more: Any
    ) -> None:
        channel = context.current().channel("py.warnings")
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
        with contained("mirror a log line"):
            facts = {"run_id": channel.run_id, "step": event.step, "code": event.code, "data": event.data}
            logging.getLogger(MIRROR_LOGGER).log(RANKS[event.level or "info"], event.message, extra=facts)
        _crossing.reset(token)
