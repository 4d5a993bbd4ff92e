"""The secrets in this process's environment, which are hidden before any text reaches the spool.

No other process could do it: a later job may ship the spool, and has an environment of its own.
"""

import os
import re
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import msgspec

from runmeter._process.context import PARENT_VARIABLE, RUN_ID_VARIABLE
from runmeter_schemas.masking import environment_secrets, hide

_MOST_EARLIER = 100  # each costs every log line a search, and a job may renew a token for ever
# These change with every run, and hold no secret.
_EXPORTED = [spell(name) for name in (PARENT_VARIABLE, RUN_ID_VARIABLE) for spell in (str, os.fsencode)]
JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')

# The dict behind `os.environ`, which is quick enough for a log call to check.
_variables: Any = getattr(os.environ, "_data", os.environ)

_unread = [_variables.copy()]  # a job may take a secret out of its environment before its run begins
_last_read: dict[Any, Any] = {}
_holders: list[Any] = []  # the variables that hold a secret
_count = -1
_glance: Callable[[dict[Any, Any]], object] = len  # gives their values
_seen: object = None
_newest_first: list[str] = []
_known: tuple[str, ...] = ()  # longest first


def occur_in(text: str, data: str = "") -> bool:
    """Whether a text, or the JSON text `data`, may hold one of the secrets. Every log call asks."""
    try:
        if len(_variables) != _count or _glance(_variables) != _seen:
            refresh()
    except KeyError:
        refresh()
    if not _known:
        return False
    if data:
        if "\\" in data:  # an escape may disguise one
            return True
        text += data
    for secret in _known:  # noqa: SIM110  (`any` would double the cost)
        if secret in text:
            return True
    return False


def hidden(text: str) -> str:
    return hide(text, _known) if occur_in(text) else text


def hidden_in_json(data: str) -> str:
    """Only its strings are changed, so it stays JSON."""
    return JSON_STRING.sub(_hide_in_string, data) if occur_in("", data) else data


def refresh() -> None:
    """Learn of variables that were added or changed. What was a secret before stays one."""
    global _count, _glance, _last_read, _seen
    present = _variables.copy()
    count = len(present)
    for state in (*_unread, present):
        for name in _EXPORTED:
            state.pop(name, None)
        if state != _last_read:
            _learn(state)
            _last_read = state
    _unread.clear()
    holders = [name for name in _holders if name in present]
    glance = itemgetter(*holders) if holders else len
    _count, _glance, _seen = count, glance, glance(present) if holders else count


def _learn(state: dict[Any, Any]) -> None:
    global _holders, _known, _newest_first
    current = environment_secrets({os.fsdecode(name): os.fsdecode(value) for name, value in state.items()})
    earlier = [secret for secret in _newest_first if secret not in current]
    _newest_first = [*current, *earlier[:_MOST_EARLIER]]
    _known = tuple(sorted(_newest_first, key=len, reverse=True))
    _holders = [name for name, value in state.items() if any(text in os.fsdecode(value) for text in current)]


def _hide_in_string(match: re.Match[str]) -> str:
    text = msgspec.json.decode(match[0])
    return match[0] if (safe := hide(text, _known)) == text else msgspec.json.encode(safe).decode()
