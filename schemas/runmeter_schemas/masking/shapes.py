"""Secrets that need no name: they have a shape of their own, or a fixed place in a URL or a statement."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterator
from typing import NamedTuple

from runmeter_schemas.masking.names import looks_made_up
from runmeter_schemas.masking.spans import Span
from runmeter_schemas.patterns import pattern_of

_PHRASE = pattern_of(r"(?:(?:[a-z]{1,14}+\d{0,2}+|\d{1,8}+)(?:[-_.]|$))++")


class Shape(NamedTuple):
    hint: str
    sign: str
    pattern: re.Pattern[str]  # the last group that matches is the secret
    confirm: Callable[[str], bool] = bool

    def find(self, text: str) -> Iterator[Span]:
        for found in self.pattern.finditer(text):
            if found.lastindex and self.confirm(found[found.lastindex]):
                yield Span(*found.span(found.lastindex))


def _token(hint: str, prefix: str, rest: str = r"[A-Za-z0-9_-]{20,}") -> Shape:
    pattern = pattern_of(rf"(?<![A-Za-z\d])({prefix}{rest})")
    return Shape(hint, prefix.lower() + "[a-z0-9_.-]{8}", pattern, _is_no_phrase)


def _is_no_phrase(token: str) -> bool:
    """As sk-learn-model-training-nightly-2027 is."""
    return not _PHRASE.fullmatch(token) or token.startswith("xox")


def _is_a_login(encoded: str) -> bool:
    """user:password, in Base64."""
    digits = encoded.rstrip("=")
    decoded = b64decode(digits[: len(digits) // 4 * 4])
    return re.fullmatch(rb"[!-~]*:.*", decoded) is not None


def _shape(hint: str, sign: str, pattern: str, confirm: Callable[[str], bool] = bool) -> Shape:
    return Shape(hint, sign, pattern_of(pattern, re.IGNORECASE), confirm)


_IN_URL = r"""[^\s\x00-\x1f"@:]|:(?!//)"""
_PORT = r"\d{1,5}[/?#]"
_USER_INFO = r"://(?:[^\s@:]++|:++/?[^\s@/:])*+:*+/?@"
_SQL_STRING = r"""\\?'((?:[^'\\\n]|''|\\[^'])*+)|\\?"((?:[^"\\\n]|\\[^"])*+)"""

# These are masked in names too.
TOKENS = [
    _token("gh", "gh[pousr]_", "[A-Za-z0-9]{20,}"),
    _token("github_pat_", "github_pat_"),
    _token("glpat-", "glpat-"),
    _token("xox", "xox[abeprs]-", "[A-Za-z0-9-]{10,}"),
    _token("xapp-", "xapp-"),
    _token("akia", "AKIA", r"[A-Z0-9]{16}\b"),
    _token("asia", "ASIA", r"(?=[A-Z]{0,15}\d)[A-Z0-9]{16}\b"),
    _token("aiza", "AIza", "[A-Za-z0-9_-]{30,}"),
    _token("gocspx-", "GOCSPX-"),
    _token("ya", r"ya29\."),
    _token("eyj", "eyJ", r"[\w-]{8,4000}+\.[\w-]{2,}+\.[\w.-]*+"),
    _token("k_", "[sr]k_(?:live|test)_", "[A-Za-z0-9]{10,}"),
    _token("whsec_", "whsec_"),
    _token("sk-", "sk-"),
    _token("sg.", r"SG\.", r"[\w-]{16,}+\.[\w-]{16,}+"),
    _token("npm_", "npm_", "[A-Za-z0-9]{30,}"),
    _token("pypi-", "pypi-Ag"),
    _token("hf_", "hf_", "[A-Za-z0-9]{30,}"),
    _token("dapi", "dapi", "[0-9a-f]{32}"),
    _token("hvs.", r"hvs\."),
    _token("dckr_pat_", "dckr_pat_"),
    _token("shpat_", "shpat_"),
    _shape(
        ":aa",
        ":aa[a-z0-9_-]{30}",
        r"(?<=\d{8}):((?-i:AA)[\w-]{30,40}+)(?![\w-])",
        lambda one: not one.isupper(),
    ),
    _shape(
        "hooks",
        r"hooks\.slack\.com/|/api/webhooks/",
        r"(?:hooks\.slack\.com/[a-z]++|discord(?:app)?\.com/api/webhooks)/([\w/-]{16,}+)",
    ),
    _shape(
        "://",
        _USER_INFO,
        # A host and its port look like a user and a password where an @ follows in the path.
        rf"""(?:(?<=http)|(?<=https))://[^\s/:"]{{0,256}}+:{_PORT}|://(?:localhost|[\w-]++\.[\w.-]++):{_PORT}"""
        rf"""|://[^\s/:"\[]{{0,256}}+:((?:{_IN_URL})*+(?:@(?:(?![',=])(?:{_IN_URL})){{0,128}}+(?=@))*+)@""",
    ),
    _shape(
        "://",
        _USER_INFO,
        r"(?<!abfs)(?<!abfss)(?<!wasb)(?<!wasbs)://"
        r"((?=[a-z_-]{0,99}+\d|[a-z]{20})[\w%~+=-]{10,}+)(?::|:x-oauth-basic)?@",
    ),
    _shape(
        "=",
        r"[?&](?:key|code|sig|[a-z-]{0,20}signature)=",
        r"[?&](?:(?:key|sig|[a-z-]{0,20}signature)=([\w%+=-]++)(?![/.]\w)|(?:code|sig)=([\w%+/=.-]{16,}+))",
        looks_made_up,
    ),
    _shape("jdbc:oracle", "jdbc:oracle", r"jdbc:oracle:\w{1,8}:\w{1,128}+/([^\s@]{1,512}+)@"),
]
PHRASES = [
    _shape("bearer", "bearer", r"bearer[ \t]++((?![a-z]{1,14}+(?![\w~+/=-]|\.\w)|[a-z_]++=\w)[\w.~+/=-]++)"),
    _shape("basic", r"basic [a-z0-9+/]{8}", r"(?a)\bbasic ([a-z\d+/]{8,}+={0,2})", _is_a_login),
    _shape(
        "auth(",
        r"auth\(",
        r"""auth\((?:'[^'\n]*+'|"[^"\n]*+"|\w++), ?(?:'([^'\n]++)|"([^"\n]++))""",
    ),
    _shape("account.key.", r"account\.key\.", r"account\.key\.[\w.-]{1,200}+[= ]++([\w+/]{20,}+=*+)"),
    _shape(
        "private key",
        "private key(?: block)?-",
        r"begin [a-z\d ]{0,20}private key(?: block)?-----((?:\\++[nr]|[\w+/=:,.() \t\r\n]|-(?!-))++)",
        lambda body: not body.isspace(),
    ),
    _shape(
        "identified",
        r"identified(?:\s|\\[nrt])",
        rf"identified\s++(?:with \w++ )?(?:by|as)\s++(?:password\s++|values\s++)?(?:{_SQL_STRING})",
    ),
    _shape(
        "identified",
        r"identified(?:\s|\\[nrt])",
        r"""(?:(?-i:IDENTIFIED BY)|\b(?:user|role|to) \S{1,128}+ identified by) """
        r"""(?!password |values )([^\s;,"'\\]++)""",
    ),
    _shape("passw", "passw", rf"password\s++for\s++\S{{1,128}}+\s*+=\s*+(?:password\()?(?:{_SQL_STRING})"),
    # Oracle's user/password@host; not actions/checkout@v4, hive/node@EXAMPLE.ORG or inbox/ann@example.org.
    _shape(
        "@",
        r"/[^\s/@]{1,128}+@",
        r"""(?<![^\s"'=(,])[a-z][\w$#]{0,40}+/([^\s/@]{1,128}+)@"""
        r"""(?!(?:v?\d++(?:\.\w++){0,2}|sha\d+:\w*|[\da-f]{6,64}|main|master"""
        r"""|latest|next|head|stable|develop|beta)(?![\w.:/-]))(?=//|\(|\d++\.\d|[\w.-]++[:/]\w|[\w-]++(?!\.\w))""",
    ),
    _shape(
        "@",
        r"/[^\s/@]{1,128}+@",
        r"""(?<![^\s"'=(,])[a-z][\w$#]{0,40}+/((?=[a-z]{0,40}+[\d!#$])[^\s/@.]{1,128}+)@(?-i:[a-z])[\w-]*+\.[a-z]""",
    ),
    # user:password@host:port, and Go's user:password@tcp(host)
    _shape(
        "@",
        r"@(?:tcp\(|unix\(|[a-z0-9_.-]{1,100}+:[0-9])",
        r"""(?<![^\s"'=(,])(?!jdbc|mailto|\d)\w{1,64}+:(?!//)([^\s@]{1,128}+)@(?:tcp\(|unix\(|(?!sha\d)[\w.-]{1,100}+:\d{4,5}\b)""",
    ),
]
