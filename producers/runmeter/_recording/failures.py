"""What an exception means for a run or step."""

from functools import lru_cache
from typing import NamedTuple

from runmeter._recording.values import MAX_LINE_BYTES, as_int, as_text, cut
from runmeter_common.diagnostics import let_through
from runmeter_schemas.events import Outcome

AT_TERMINAL = "terminal"  # the label of a run that a person stopped from the keyboard


class Die(Exception):
    """A deliberate failure, raised by `die`."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class Ending(NamedTuple):
    """The arguments of `Step.end`."""

    status: Outcome
    message: str | None = None
    code: int | None = None
    label: str | None = None


def ending_of(error: BaseException) -> Ending:
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            code = as_int(error.code or 0)
            return Ending("failure", f"exit code {code}", code) if code else Ending("success")
        return Ending("failure", as_text(error.code), 1)
    if isinstance(error, Die):
        return Ending("failure", as_text(error), as_int(error.code))
    stopped = isinstance(error, KeyboardInterrupt | GeneratorExit) or type(error).__name__ == "CancelledError"
    return Ending("stopped" if stopped else "failure", headline(error))


def headline(error: BaseException) -> str:
    text = as_text(error)
    if len(text) > MAX_LINE_BYTES:
        text = cut(text, MAX_LINE_BYTES - 1000)
    return f"{type(error).__name__}: {text}".removesuffix(": ")


def describe(error: BaseException) -> dict[str, str]:
    import traceback  # slow to load, and most runs log no exception

    try:
        trace = "".join(traceback.format_exception(error))
    except Exception as failure:
        let_through(failure)
        trace = headline(error)
    return {
        "type": type(error).__name__,
        "message": cut(as_text(error), 8000),
        "traceback": cut(trace, 48_000),
    }


def mark_logged(error: BaseException, ts: int) -> None:
    _last_logged(error)[0] = ts


def logged_since(error: BaseException, ts: int) -> bool:
    """Whether an inner step has logged it, so that the steps that it leaves do not each do so."""
    return _last_logged(error)[0] >= ts


def _last_logged(error: BaseException) -> list[int]:
    """The job's exception is neither marked nor kept alive. A later one may get its id, hence the rest."""
    return _cell(id(error), type(error).__name__, hash(as_text(error)))


@lru_cache(maxsize=4096)
def _cell(*_key: object) -> list[int]:
    return [0]
