"""Hide passwords and tokens in text."""

import re

MASK = "***"
_NAME = (
    r"(?:pass(?:word|wd|phrase)|pwd|secret|token|api[-_]?key|(?:access|private|secret)[-_]?key|credentials?)"
)
_SECRET_NAME = re.compile(rf"{_NAME}|authorization|(?:^|[-_.])pass$", re.IGNORECASE)
# In each alternative, the last group that matched is the secret.
_SECRET = re.compile(
    r"://[^\s/:@\"]{0,256}:([^\s/\"]{1,512})@"
    r"|\b(?:bearer|authorization[\\\"':= ]{1,8}basic)\s+((?![a-z]{1,12}\b(?![-._~+/]\w))[\w.~+/=-]+)"
    rf"|{_NAME}(?:\\?[\"'])?[ \t]*[=:][ \t]*"
    r"(?:\\\"(.*?)\\\"|\"((?:[^\"\\]|\\.)*)\"|'([^']*)'|([^\s\"'\\&;,)}\]]+))"
    rf"|--[\w-]{{0,40}}{_NAME}[ \t]+([^\s\"'\\-][^\s\"'\\]*)",
    re.IGNORECASE,
)
_HINTS = ("://", "bearer", "basic", "pass", "pwd", "secret", "token", "key", "credential")


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def may_hold_secret(text: str) -> bool:
    """A test far cheaper than `mask`, which changes nothing where this is false."""
    lowered = text.lower()
    return any(hint in lowered for hint in _HINTS)


def mask(text: str) -> str:
    return _SECRET.sub(lambda match: _replace(match, MASK), text) if may_hold_secret(text) else text


def mask_bytes(payload: bytes) -> bytes:
    """Mask byte for byte, so that a binary payload keeps its lengths and can still be decoded."""
    masked = _SECRET.sub(
        lambda match: _replace(match, "*" * len(match[match.lastindex or 0])), payload.decode("latin-1")
    )
    return masked.encode("latin-1")


def _replace(match: re.Match[str], replacement: str) -> str:
    start, end = match.span(match.lastindex or 0)
    return match.string[match.start() : start] + replacement + match.string[end : match.end()]
