"""A program's output as log lines, and its marked lines as steps, meters and summaries."""

import re
import shlex
import threading

import msgspec

from runmeter.levels import RANKS
from runmeter.runs import Run
from runmeter.steps import Step
from runmeter_schemas.events import Outcome

MARK = "::runmeter "
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_OUTCOMES: dict[str, Outcome] = {
    "": "success",
    "success": "success",
    "failure": "failure",
    "stopped": "stopped",
}


class OutputReader:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.last_error_line = ""
        self._open: list[Step] = [run]
        self._lock = threading.Lock()

    def read(self, stream: str, text: str) -> None:
        """Take whole lines of one stream."""
        with self._lock:
            channel = self._open[-1].channel(stream)
            for line in _TERMINAL_CODES.sub("", text).split("\n"):
                if "\r" in line:  # a progress bar: only its last state
                    line = line.rstrip("\r").rpartition("\r")[2]
                if line.startswith(MARK):
                    self._obey(line)
                    channel = self._open[-1].channel(stream)
                elif line:
                    channel.info(line)
                    if stream != "stdout":
                        self.last_error_line = line

    def end_steps(self, status: Outcome, keep: int = 0) -> None:
        while len(self._open) > keep + 1:
            self._open.pop().end(status)

    def _obey(self, line: str) -> None:
        verb, _, rest = line.removeprefix(MARK).strip().partition(" ")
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
        except (ValueError, RecursionError) as error:
            step.log.warning("ignored the marked line %r: %s", line, error)

    def _begin(self, names: list[str]) -> None:
        """Go to a path: steps that are not above it end, and those missing from it begin."""
        keep = 0
        for step, name in zip(self._open[1:], names[:-1], strict=False):
            if step.name != name:
                break
            keep += 1
        self.end_steps("success", keep)
        for name in names[keep:]:
            self._open.append(self._open[-1].step(name).start())


def _count(step: Step, words: list[str]) -> None:
    if len(words) not in (2, 3) or not re.fullmatch(r"\+?[0-9]{1,18}", words[1]):
        raise ValueError("expected meter LABEL COUNT [REFERENCE], where COUNT is like 120 or +5")
    label, amount, reference = [*words, ""][:3]
    meter = step.meter(label, int(reference) if reference.isdecimal() else reference or None)
    if amount.startswith("+"):
        meter.add(int(amount))
    else:
        meter.set(int(amount))
