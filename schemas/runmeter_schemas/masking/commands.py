"""Passwords among the arguments of a command."""

import re
from collections.abc import Iterator, Sequence

from runmeter_schemas.masking.names import Place, Secrecy, is_option, is_secret, secrecy_of
from runmeter_schemas.masking.spans import Span
from runmeter_schemas.patterns import pattern_of

_BETWEEN = "\x1f"  # stands between two arguments, so that one pattern reads both -pX and -p X
_REST = f"[^{_BETWEEN}]+"


def _after(flags: str, value: str = "(.+)") -> str:
    return rf"(?:{flags})[={_BETWEEN}]?{value}".replace(".", f"[^{_BETWEEN}]")


# For each program's name, or the start of it: how its argument that holds a password starts.
_PROGRAMS = {
    name: pattern_of(pattern)
    for names, pattern in {
        "mysql mariadb": rf"-p(?!(?:3306|\d+:\d+|ort|rint0?|rune|ath|erm|assword){_BETWEEN})({_REST})",
        "sshpass mongo beeline cqlsh cypher-shell": _after("-p"),
        "login": _after(f"-p(?=[={_BETWEEN}])"),  # of docker, podman, helm, az, oc and cf
        "sqlcmd bcp osql isql tsql sqsh zip mosquitto_ ipmitool": _after("-P"),
        "redis- valkey-": _after("-a"),
        "ldap": _after("-w"),
        "7z rar": f"-p({_REST})",
        "curl": _after("-[a-zA-Z]{0,6}?[uU]|--(?:proxy-)?user", ".*?:(.+)") + "|" + _after("-b", "(.*=.*)"),
        "lftp": _after("-u", ".*?,(.+)"),
        "smbclient": _after("-U|--user", ".*?%(.+)"),
        "openssl": _after("pass:") + "|" + _after(f"-k(?={_BETWEEN})"),
        "sqlplus sqlldr expdp impdp rman": rf"(?i:userid=)?[\w$#]+/(?![\w/-]+\.sql)([^@{_BETWEEN}]+)",
    }.items()
    for name in names.split()
}
_HAS_SUFFIXES = ("mysql", "mariadb", "mongo", "mosquitto_", "redis-", "valkey-", "ldap", "7z")
_NAME = "|".join(f"{name}[a-z_-]{{0,16}}+" if name in _HAS_SUFFIXES else name for name in _PROGRAMS)
_PROGRAM = pattern_of(rf"""(?<![\w.-])(?:un)?({_NAME})(?:\.exe)?(?=["']?(?:[\s,]|$))""", re.IGNORECASE)
_ORACLE = ("sqlplus", "sqlldr", "expdp", "impdp", "rman")
SIGNS = [(name, name if name in _ORACLE else rf"{name}[^-]{{0,500}}+-") for name in _PROGRAMS]

# The arguments of a shell's line or of a printed list, up to the end of the command.
_ARGUMENT = pattern_of(
    r"""(?:[ \t]|\\\r?\n|,(?=\s*+["']))++"""
    r"""(?:'(?P<single>[^']*+)'|\\?"(?P<double>(?:[^"\\]|\\[^"])*+)\\?"|(?![|;]|&&)"""
    r"""(?P<bare>(?:'[^'\n]*+'(?!\w)|"[^"\n]*+"(?!\w)|[^\s\x00-\x1f"';\\]|;(?=\S)|\\\S)++))"""
)


def secret_arguments(words: Sequence[str]) -> Iterator[tuple[int, Span]]:
    """The index of each argument that holds a password, and where in it that is."""
    patterns: dict[str, re.Pattern[str]] = {}
    for index, word in enumerate(words):
        following = words[index + 1] if index + 1 < len(words) else ""
        is_flag = word.startswith("-") and "=" not in word
        if is_flag and not is_option(following) and is_secret(following, secrecy_of(word), Place.SETTING):
            yield index + 1, Span(0, len(following))
        for name, pattern in list(patterns.items()):
            found = pattern.match(f"{word}{_BETWEEN}{following}")
            if found and name == "sshpass":  # a later -p is the port of ssh
                del patterns[name]
            if (
                found
                and (group := found.lastindex)
                and is_secret(found[group], Secrecy.CERTAIN, Place.SETTING)
            ):
                start, end = found.span(group)
                if start <= len(word):
                    yield index, Span(start, end)
                elif not is_option(following):
                    yield index + 1, Span(start - len(word) - 1, end - len(word) - 1)
        if program := _PROGRAM.fullmatch(word.rpartition("/")[2].rpartition("\\")[2]):
            name = next(name for name in _PROGRAMS if program[1].casefold().startswith(name))
            patterns[name] = _PROGRAMS[name]


def command_lines(text: str, depth: int = 2) -> Iterator[Span]:
    position = 0
    while program := _PROGRAM.search(text, position):
        position = program.end() + text.startswith(("'", '"'), program.end())
        words, starts = [program[0]], [program.start()]
        while argument := _ARGUMENT.match(text, position):
            words.append(argument[argument.lastgroup or 0])
            starts.append(argument.start(argument.lastgroup or 0))
            position = argument.end()
        found = list(secret_arguments(words))
        for index, word in enumerate(words):
            if depth and " " in word:  # a command for ssh or sh -c
                found += ((index, span) for span in command_lines(word, depth - 1))
        yield from (Span(starts[index] + span.start, starts[index] + span.end) for index, span in found)
