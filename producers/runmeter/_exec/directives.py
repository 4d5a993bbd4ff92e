"""A program's output as log lines, and its directives as steps, meters and summaries."""

import re
import shlex
import threading
from collections import deque
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from runmeter._exec.error_reports import error_in
from runmeter._exec.lines import DIRECTIVE, ERRORS_ON_STDOUT
from runmeter._process import job_secrets
from runmeter._recording.channels import Channel
from runmeter._recording.failures import Ending, headline
from runmeter._recording.levels import RANKS
from runmeter._recording.runs import Run
from runmeter._recording.steps import Step
from runmeter._recording.values import cut
from runmeter_common.diagnostics import never_raise, warn_once
from runmeter_schemas.events import Outcome
from runmeter_schemas.masking import LineMasker

_ERROR_LINES = 1500  # Java prints up to 1,024 frames after an error
_NUMBER = re.compile(r"-?(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,2})?")
_OUTCOMES: dict[str, Outcome] = {
    "": "success",
    "success": "success",
    "failure": "failure",
    "stopped": "stopped",
}


class OutputRecorder:
    """Takes the lines of any of a program's streams, from any thread."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._open: list[Step] = [run]
        self._last_errors: deque[str] = deque(maxlen=_ERROR_LINES)
        self._lock = threading.Lock()

    def reader_of(self, channel: str) -> Callable[[list[str]], None]:
        return partial(self._read, channel, LineMasker())

    def error_message(self) -> str:
        """Why the program failed, as far as its last lines on stderr tell."""
        with self._lock, never_raise("find the program's error"):
            return error_in(self._last_errors)
        return ""

    def end(self, ending: Ending) -> None:
        """End the run, and the steps that are left open with it."""
        with self._lock:
            if ending.status == "failure":
                self.run.log.error(ending.message, code=ending.code)
            self._end_steps(ending.status)
            self.run.end(*ending)

    def _read(self, channel: str, masker: LineMasker, lines: list[str]) -> None:
        with self._lock:
            log = self._open[-1].channel(channel)
            for line in lines:
                try:
                    if line.startswith(DIRECTIVE):
                        self._obey(line)
                        log = self._open[-1].channel(channel)
                    else:
                        self._log(log, masker.mask(job_secrets.hidden(line)))
                except Exception as error:
                    warn_once(f"could not record a line of {channel}: {headline(error)}")

    def _log(self, channel: Channel, line: str) -> None:
        channel.info(line)
        if channel.name != "stdout" or line.startswith(ERRORS_ON_STDOUT):
            self._last_errors.append(line if len(line) < 4000 else cut(line, 4000))

    def _end_steps(self, status: Outcome, keep: int = 0) -> None:
        while len(self._open) > keep + 1:
            self._open.pop().end(status)

    def _obey(self, line: str) -> None:
        verb, _, rest = line.removeprefix(DIRECTIVE).strip().partition(" ")
        rest, step = rest.strip(), self._open[-1]
        try:
            if verb == "step" and rest:
                self._begin(rest.split("/", 50))
            elif verb == "end" and rest in _OUTCOMES and step is not self.run:
                self._open.pop().end(_OUTCOMES[rest])
            elif verb == "meter":
                _count(step, shlex.split(rest))
            elif verb == "summary":
                name, _, records = rest.partition(" ")
                step.summary({name: msgspec.json.decode(records)})
            elif verb in RANKS:
                step.log.log(verb, rest)
            else:
                raise ValueError("expected step NAME, end [failure] in a step, meter, summary or a log level")
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            step.log.warning("ignored the directive %r: %s", line, error)

    def _begin(self, names: list[str]) -> None:
        """Go to a path: steps that are not above it end, and those missing from it begin."""
        keep = 0
        for step, name in zip(self._open[1:], names[:-1], strict=False):
            if step.name != name:
                break
            keep += 1
        self._end_steps("success", keep)
        for name in names[keep:]:
            self._open.append(self._open[-1].step(name).start())


def _count(step: Step, words: list[str]) -> None:
    # A count such as -8 could be meant as the total or as a change to it.
    if (
        len(words) not in (2, 3)
        or words[1].startswith("-")
        or not _NUMBER.fullmatch(words[1].removeprefix("+"))
    ):
        raise ValueError("expected meter LABEL COUNT [REFERENCE], where COUNT is like 120, +5 or +-5")
    label, amount, reference = [*words, ""][:3]
    meter = step.meter(label, _number(reference) if _NUMBER.fullmatch(reference) else reference or None)
    if amount.startswith("+"):
        meter.add(_number(amount[1:]))
    else:
        meter.set(_number(amount))


def _number(text: str) -> Any:
    """An int if it is whole, even in the form 1e+05, which R and awk print."""
    number = Decimal(text)
    return int(number) if number == int(number) else float(number)
