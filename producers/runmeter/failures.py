"""What an exception means for a run or step."""

from typing import NamedTuple

from runmeter.values import as_int, as_text, cut
from runmeter_schemas.events import Outcome

AT_TERMINAL = "terminal"  # the label of a run that a person stopped from the keyboard
_LOGGED_AT = "_runmeter_logged_at"


class Die(Exception):
    """A deliberate failure, raised by `die`."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class Verdict(NamedTuple):
    status: Outcome
    message: str | None = None
    code: int | None = None
    label: str | None = None


def verdict_on(error: BaseException) -> Verdict:
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            code = as_int(error.code or 0)
            return Verdict("failure", f"exit code {code}", code) if code else Verdict("success")
        return Verdict("failure", as_text(error.code), 1)
    if isinstance(error, Die):
        return Verdict("failure", as_text(error), as_int(error.code))
    stopped = isinstance(error, KeyboardInterrupt | GeneratorExit) or type(error).__name__ == "CancelledError"
    return Verdict("stopped" if stopped else "failure", headline(error))


def headline(error: BaseException) -> str:
    return f"{type(error).__name__}: {as_text(error)}".removesuffix(": ")


def describe(error: BaseException) -> dict[str, str]:
    import traceback

    try:
        trace = "".join(traceback.format_exception(error))
    except Exception:
        trace = headline(error)
    return {
        "type": type(error).__name__,
        "message": cut(as_text(error), 8000),
        "traceback": cut(trace, 48_000),
    }


def mark_logged(error: BaseException, ts: int) -> None:
    vars(error)[_LOGGED_AT] = ts


def logged_since(error: BaseException, ts: int) -> bool:
    """So that the steps an exception passes through on its way out do not each log it."""
    return bool(vars(error).get(_LOGGED_AT, 0) >= ts)
