"""Whether a value is a secret, judged by its name, its looks and the place where it stands."""

import re
from enum import Enum, IntEnum, auto
from functools import lru_cache

from runmeter_schemas.patterns import pattern_of


class Secrecy(IntEnum):
    """What a name says of its value. The less it says, the more the value must look like a secret."""

    NONE = 0
    KEY = auto()  # account_key: nearly always the key of a row
    POSSIBLE = auto()  # token_github, but also token_contract
    LIKELY = auto()  # token, credentials, pass: also ordinary words
    CERTAIN = auto()  # password, api_key


class Place(Enum):
    SETTING = auto()  # a parameter, a variable, name=value
    PROSE = auto()  # name: value
    RECORD = auto()  # the job's own data


# Every name that is not NONE holds one of these stems, or ends in one of these words or in "key".
PASSWORD_STEMS = ("passw", "passphrase", "passcode", "pwd")
STEMS = ("secret", "token", "credential", "authori", "cookie", "sessionid", "sessid")
LAST_WORDS = ("pass", "pw", "auth", "cred", "creds", "jwt", "bearer")
KEY_KINDS = (
    "api", "access", "private", "priv", "secret", "signing", "encryption", "master", "license", "licence",
    "subscription", "auth", "app", "consumer", "hmac", "ssh", "shared",
)  # fmt: skip

_PASSWORD = r"pass_?(?:word|wort|wd|phrase|code)|pwd"
_SECRET_KEY = r"(?:api|access|private|secret|signing|encryption|_(?:priv|auth|hmac|ssh)|storage_account)_?key"
_LOGINS = (
    "db|database|pg|postgres|mysql|sql|ora|oracle|redis|mongo|rabbitmq|smtp|mail|email|s?ftp|ssh|ldap|bind"
    "|proxy|admin|root|user|login|auth|store|key"
)
_ISSUERS = (
    "api|access|auth|oauth|bearer|refresh|session|security|secret|private|bot|github|gitlab|vault|redcap"
)
# The first pattern to match decides. Each sees the words of a name in lower case, each after an underscore.
_SECRECY = [
    (secrecy, pattern_of(pattern))
    for secrecy, pattern in (
        (Secrecy.NONE, r"^_(?:no|ask|prompt|has|is|num|max|min|total)_"),
        (Secrecy.NONE, r"_(?:boarding|first|second|third|last|final|next|season|day|bus|tests?|qc)_pass$"),
        (Secrecy.NONE, r"_(?:unexpected|expected|page|next|continuation|sync|resume|idempotency)_token$"),
        (Secrecy.NONE, r"_(?:public|primary|foreign|idempotency|cache|object|partition|sort|row|host)_key$"),
        (Secrecy.LIKELY, rf"_(?:invalid|bad|wrong|incorrect|missing|expired)_(?:{_PASSWORD})$"),
        (Secrecy.CERTAIN, rf"(?:{_PASSWORD}|_pw|secret|{_SECRET_KEY})$"),
        (Secrecy.CERTAIN, rf"_(?:{_LOGINS})_?(?:pass|pw)$|_(?:{_ISSUERS})_?token$"),
        (
            Secrecy.LIKELY,
            r"(?:token|credentials?|_creds?|authori[sz]ation|_auth|cookies?|_jwt|^_bearer|^_pass)$",
        ),
        (Secrecy.LIKELY, rf"(?:{_PASSWORD}|secret|{_SECRET_KEY}|_(?:{_ISSUERS})_?token)s$"),
        (Secrecy.LIKELY, rf"(?:{_PASSWORD}|{_SECRET_KEY}|_client_secret|_(?:{_ISSUERS})_token)_"),
        (Secrecy.POSSIBLE, r"_(?:secrets?|token|credentials)_|(?:_pass|_tokens|sessionid|phpsessid)$"),
        (Secrecy.POSSIBLE, rf"_(?:{'|'.join(KEY_KINDS)})_?key$"),
        (Secrecy.KEY, r"key$"),
    )
]
_QUALIFIERS = pattern_of(
    r"(?:_(?:prod|production|dev|test|staging|old|new|value|string|str|text|plain|raw|hash|b|base|hex|pem"
    r"|json|data|header|confirm|confirmation|v))+$"
)
# token_count and password_file say something about a secret, and so do the user and host among credentials.
_DESCRIPTION = pattern_of(
    r"_(?:count|rate|total|amount|price|balance|symbol|address|ids?|arn|names?|type|kind|format|version|file"
    r"|path|dir|url|uri|endpoint|length|len|size|limit|usage|used|at|on|in|by|date|time|days|age|seconds"
    r"|expires|expiry|expiration|ttl|timeout|status|state|required|enabled|changed|sent|reset|number|no|policy"
    r"|strength|method|mode|source|provider|backend|manager|env|var|field|column|prefix|scopes?|stdin|error"
    r"|exception|failed|user|username|login|email|host|port|region|domain|encryption|authentication)$"
)
_FILE = pattern_of(r"\.(?:py|java|js|json|go|rb|R|sh|sql|txt|csv|ya?ml)$")
_WORD = pattern_of(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+")
_LABEL = pattern_of(
    r"(?:\w{0,20}[_.]?name|(?:parameter)?key|header|var(?:iable)?|param(?:eter)?|field|setting|option|property)",
    re.IGNORECASE,
)

_PLACEHOLDER = pattern_of(
    r"(?i:null|none|nil|n/?a|nan|undefined|true|false|yes|no"
    r"|[<\[(]?(?:redacted|hidden|masked|not set|empty)[>\])]?)"
    r"|\**|[?-]|%s|%\(\w+\)s|\{\}|\$\d|:[a-z_]+|\$[A-Z_]+|\$\{\w+\}|\$?\{\{[^{}]*\}\}"
)
_PATH = pattern_of(r"(?:~|\.{0,2})/(?:[a-z_.-]*|(?:[a-z.][a-z\d_.-]*|Users|Volumes)/.*)|[A-Za-z]:\\.*")
_STATUS = pattern_of(
    r"(?:no|not|none|ok|done|must|should|too|is|was|can ?not|can't|could|unable|failed|failure|error|invalid"
    r"|incorrect|wrong|missing|required|optional|expired|denied|refused|rejected|approved|granted|accepted"
    r"|declined|pending|changed|updated|reset|rotated|loaded|valid|success|passed|skipped|complete|completed"
    r"|(?:en|dis)abled|unknown|unset|empty|default|include|connection|permission|access|authentication"
    r"|timeout|timed|field|this field|started|running|finished|took|kerberos|oauth2?|str)(?:[.,:;]? .*|\.?)",
    re.IGNORECASE,
)
_FIGURES = r"[-+$]?\d[\d.,:/TZ+-]*"
_PLAIN_WORD = pattern_of(
    rf"[(\['\"<]*(?:.{{0,4}}|{_FIGURES}|[A-Z]{{2,4}}-\d+|[a-z]+(?:://|@[a-z.-]+\.)[a-z].*"
    r"|(?:[A-Z]?[a-z]{1,13}|[A-Z]{1,13})(?:[-_'.](?:[a-z]{1,13}|[A-Z]{1,13}))?|(?:[A-Z][a-z]{2,13}){2,4}"
    r"|[^\x00-\x7f]{1,20}|[A-Za-z.]+(?:Error|Exception)|OAuth2)[)\]'\">.,:;!?]*"
)
_TOO_SLIGHT = pattern_of(r"[A-Za-z]{1,5}|[-+]?\d{1,5}(?:[./]\d+)?|\d{4}-\d\d-\d\d.*")
_RANDOM = pattern_of(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)(?=.*[A-Za-z\d]{16})[A-Za-z\d+/_=-]{24,}")


@lru_cache(maxsize=4096)
def _words(name: str) -> str:
    return "".join(f"_{word}" for word in _WORD.findall(name)).lower()


@lru_cache(maxsize=4096)
def _secrecy_of(name: str) -> Secrecy:
    words = _QUALIFIERS.sub("", _words(name))
    if _DESCRIPTION.search(words) or _FILE.search(name):
        return Secrecy.NONE
    return next((secrecy for secrecy, pattern in _SECRECY if pattern.search(words)), Secrecy.NONE)


def secrecy_of(name: str, inherited: Secrecy = Secrecy.NONE) -> Secrecy:
    """`inherited` is from the list or object that the name is in."""
    name = name[-100:]
    own = _secrecy_of(name)
    return inherited if inherited > own and not _DESCRIPTION.search(_words(name)) else own


def secrecy_within(name: str, inherited: Secrecy = Secrecy.NONE) -> Secrecy:
    """Of the values in a list or object of this name. Each of `passwords` is a password."""
    if secrecy_of(name.removesuffix("s")) is Secrecy.CERTAIN:
        return Secrecy.CERTAIN
    secrecy = secrecy_of(name, inherited)
    return Secrecy.NONE if secrecy is Secrecy.KEY else secrecy


def is_label(name: str) -> bool:
    """Whether a member so named holds the name of the `value` beside it."""
    return _LABEL.fullmatch(name) is not None


def is_option(word: str) -> bool:
    """A password may start with a dash too."""
    return word.startswith("--") or (len(word) == 2 and word[0] == "-")


def is_column(item: str) -> bool:
    """In ["password", "email"], the second is another name and no value."""
    return _DESCRIPTION.fullmatch(f"_{item}") is not None


def is_secret(value: str, secrecy: Secrecy, place: Place) -> bool:
    if not secrecy or _PLACEHOLDER.fullmatch(value) or _PATH.fullmatch(value):
        return False
    if secrecy is Secrecy.KEY:
        return len(value) >= (64 if place is Place.RECORD else 0) and _RANDOM.fullmatch(value) is not None
    if secrecy is Secrecy.CERTAIN:
        return not (place is Place.PROSE and is_status(value))
    if secrecy is Secrecy.LIKELY and place is Place.SETTING:
        return not (_TOO_SLIGHT.fullmatch(value) or is_status(value))
    return (secrecy is Secrecy.LIKELY or place is not Place.RECORD) and looks_made_up(value)


def is_status(value: str) -> bool:
    """As in "password: too short"."""
    return _STATUS.fullmatch(value) is not None and not looks_made_up(value.partition(":")[0])


def looks_made_up(value: str) -> bool:
    """Whether some of it is neither a word, a number nor a date."""
    return any(len(word) > 200 or not _PLAIN_WORD.fullmatch(word) for word in value.split())
