"""A job's own secrets, which are known by value and so are found in text that gives no other sign of them."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, quote_plus, unquote

from runmeter_schemas.masking.names import Place, is_secret, secrecy_of
from runmeter_schemas.masking.spans import MASK, joined
from runmeter_schemas.masking.text import secret_spans

_SHORTEST = 6
# Numbers, switches, and the stock passwords that are also the names of users, programs and settings.
_ORDINARY = re.compile(
    r"[-+]?[\d.,]+|\*+|(?:en|dis)abled?|required|optional|default|prompt|password|secret|example|testing"
    r"|postgres(?:ql)?|mariadb|oracle|airflow|clickhouse|runmeter|redcap|talend",
    re.IGNORECASE,
)


def environment_secrets(environ: Mapping[str, str]) -> tuple[str, ...]:
    """What to `hide` for a process with these variables, longest first.

    These are the values of secret-named variables and the passwords inside any other, such as a URL, each
    also as JSON, `repr` and a URL would spell it. Values that ordinary text is likely to hold are left out.
    """
    public = {value for name, value in environ.items() if value.isalpha() and not secrecy_of(name)}
    found = {secret for name, value in environ.items() for secret in _secrets_of(name, value.strip())}
    spellings = {text for secret in found - public if _is_distinctive(secret) for text in _spellings(secret)}
    return tuple(sorted(spellings, key=lambda secret: (-len(secret), secret)))


def hide(text: str, secrets: Iterable[str]) -> str:
    """Mask every occurrence of the secrets that `environment_secrets` gave."""
    for secret in secrets:
        if secret in text:
            text = text.replace(secret, MASK)
    return text


def _secrets_of(name: str, value: str) -> Iterator[str]:
    inside = [value[span.start : span.end] for span in joined(secret_spans(value))]
    is_whole = is_secret(value, secrecy_of(name), Place.SETTING) and not (inside and "://" in value)
    whole = [value] if is_whole else []
    for secret in (*whole, *inside):
        yield secret
        # A key of many lines may be printed, and so recorded, a line at a time.
        yield from re.findall(r"(?m)^[\w+/=]{16,}", secret) if "\n" in secret else ()
    yield from map(unquote, inside)


def _is_distinctive(secret: str) -> bool:
    is_path = secret.startswith("/") and os.path.lexists(secret)
    return len(secret) >= _SHORTEST and not is_path and not _ORDINARY.fullmatch(secret)


def _spellings(secret: str) -> set[str]:
    payload = secret.encode(errors="surrogatepass")
    quoted = (json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret))
    return {secret, quote(payload, safe=""), quote_plus(payload), *(text[1:-1] for text in quoted)}
