import re

from runmeter_schemas.masking.signs import rules_for
from runmeter_schemas.masking.spans import MASK, joined, replaced, within
from runmeter_schemas.masking.text import mask, secret_spans

_MOST_LINES = 16
_LONGEST_LINE = 500
_UNFINISHED = re.compile(r"(?:[:=|>\\,(\[{]|[|>][-+]|KEY(?: BLOCK)?-----)\s*$|^\s*- ")


class LineMasker:
    """Masks the lines of one stream as they come, where a secret may go on from one line to the next."""

    def __init__(self) -> None:
        self._before: list[str] = []  # since a line that names a secret and is unfinished

    def mask(self, line: str) -> str:
        is_suspect = bool(rules_for(line))
        if not (is_suspect or self._before):
            return line
        text = "\n".join([*self._before, line])
        result = mask(replaced(line, within(joined(secret_spans(text)), len(text) - len(line), len(text))))
        if self._before and result.strip() in ("", MASK) and not line.rstrip().endswith((",", "]", "}")):
            return result  # the middle of a key, however long
        ending = line[-_LONGEST_LINE:]
        is_unfinished = _UNFINISHED.search(ending) is not None
        if 0 < len(self._before) < _MOST_LINES and (is_unfinished or line[:1].isspace()):
            self._before.append(ending)
        else:
            self._before = [ending] if is_suspect and is_unfinished else []
        return result
