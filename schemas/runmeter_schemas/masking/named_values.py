"""Secrets that follow their name in text: name=value, "name": "value", --name value and the like."""

import re
from collections.abc import Iterator

from runmeter_schemas.masking.names import (
    KEY_KINDS,
    LAST_WORDS,
    PASSWORD_STEMS,
    STEMS,
    Place,
    Secrecy,
    is_column,
    is_label,
    is_option,
    is_secret,
    is_status,
    looks_made_up,
    secrecy_of,
    secrecy_within,
)
from runmeter_schemas.masking.spans import Span
from runmeter_schemas.patterns import pattern_of

_SPACE = r"(?:\s|\\[nrt])"
_GAP = rf"{_SPACE}{{0,80}}+"
_CLOSES = r"""[\\"'\])]"""
_ODD_JOINT = r"\x1b|\\u001b|%3d| is "
_THEN_A_VALUE = rf"{_CLOSES}|{_ODD_JOINT}| [a-z]{{0,20}}+[0-9]|{_GAP}(?:[=:<>,]|value|[a-z0-9_.+/-]{{20}})"
# Logs are full of counts of tokens.
_THEN_NO_COUNT = (
    rf"{_CLOSES}{{0,9}}+{_GAP}(?:[=:] {{0,40}}+(?:[^0-9 ]|[0-9]{{1,5}}[a-z_+/=.:-]|[0-9]{{6}}|$)|[<>,]|value)"
    rf"|{_CLOSES}{_GAP}[}}\]]| {{1,40}}+(?:{_CLOSES}|[a-z0-9_.+/-]{{20}})|{_ODD_JOINT}"
)
_REST = {
    **dict.fromkeys(STEMS, "[a-z0-9_.-]{0,60}+"),
    **dict.fromkeys(LAST_WORDS, "(?:[0-9_.-][a-z0-9_.-]{0,60}+)?"),
}
SIGNS = [
    *((stem, stem) for stem in PASSWORD_STEMS),
    *(
        (stem, f"{stem}{rest}(?:{_THEN_NO_COUNT if stem == 'token' else _THEN_A_VALUE})")
        for stem, rest in _REST.items()
    ),
    *((stem, f"-[a-z_.]{{0,20}}?{stem}{rest}{_SPACE}") for stem, rest in _REST.items()),
    ("key", rf"(?:{'|'.join(KEY_KINDS)})[^a-z]?key|accountkey=|storage.?account.?key"),
    ("key", r"""key[\s\\"':=>]{1,20}+[a-z0-9+/_=-]{24}"""),
]

_FROM_STEM = pattern_of(rf"(?:{'|'.join(_REST)}|key)[a-z\d_.-]{{0,60}}+", re.IGNORECASE | re.ASCII)
_NAME_BACKWARDS = pattern_of(r"[A-Za-z\d_.-]*+(?: ([A-Za-z]++))?")
_QUOTE = r"""\\{0,7}["']"""
_COLOUR = r"(?:\x1b\[[\d;]*+m)*+"
_REMARK = r"(?: for (?:user )?[^\s:]{1,80}+(?=: )| \(\w{1,20}+\)(?=: ))?"  # Password for bob: x
_JOINT = pattern_of(
    rf"""(?P<labelled>(?:{_QUOTE})?,?\s{{1,80}}+(?:{_QUOTE})?(?i:value)(?:{_QUOTE})? ?[=:] ?)"""
    rf"""|(?P<paired>{_QUOTE},\s{{0,80}}+(?=b?{_QUOTE}))"""
    rf"""|(?P<quoted>{_QUOTE})?\]?{_COLOUR}{_REMARK}[ \t]{{0,40}}+"""
    rf"""(?P<sign>=>|:=|<-|->|==(?= ?["'])|=(?!=)|%3[Dd]|:(?![:/]/|:))[ \t]{{0,40}}+{_COLOUR}"""
    r"""|(?P<tagged>>(?:<!\[CDATA\[)?)(?=[^<]{1,512}+</)"""
    r"""|(?P<spaced>(?: is| was| to)?:?[ \t]{1,40}+)"""
)
_LABEL_BEFORE = pattern_of(rf"(\w+)(?:{_QUOTE})? ?[=:] ?(?:{_QUOTE})?$")
_PAIR_OPENS = pattern_of(rf"[(\[]\s*b?{_QUOTE}$")

_STRING = (
    rf"""(?P<quote>{_QUOTE})(?P<text>(?:\\\\\\"|(?P=quote){{2}}|(?!(?P=quote))(?:\\.|.))*+)(?P=quote)?"""
)
_QUOTED = pattern_of(rf"[bruEN]?{_STRING}")
_OPENS = pattern_of(r"[\w.]{0,60}+[(\[{](?:[^)\]}\"']{0,200}+[\"']|\s*+$)")
_INSIDE = pattern_of(
    rf"(?:{_STRING}|(?P<bare>[\w.+-]++))(?P<names>[ \t]*+[=:])?|(?P<opens>[(\[{{])|(?P<closes>[)\]}}])"
)
_BRACKETED = pattern_of(r"(?:\{(?!\{)([^}\n]*+)\}?|\[([^\]\n]*+)\]?)(?![^\s;,&)\]}\"'])")
_CODE = pattern_of(
    r"""(?:os\.|Sys\.|System\.)?(?:environ|getenv|getpass|input)\b|[\w.]{1,60}\.get\w*\(|[a-z_.]{1,60}\(\)"""
    r"""|(?:self|args|config|settings|Optional)[.\[]|\$?\{\{|\$\(|["'](?:\)| \+ |, )"""
)
_NEXT_FIELD = r"[\w.-]{1,40}+[=:]"
_STOP = r"&;,<)}\]"
# It runs over punctuation, unless that ends it or starts the next field. Control characters end it in Avro.
_WORD = pattern_of(
    rf"""(?:\$\{{\w+\}}|%\(\w+\)s|<\w+>|[^\s\x00-\x1f"'\\{_STOP}]|\\[^nrt"'\s]|["'](?=\w)"""
    rf"""|[{_STOP}]++(?=[^\s\x00-\x1f"'\\/{_STOP}])(?!{_NEXT_FIELD}))++"""
)
_WORDS = pattern_of(rf"{_WORD.pattern}(?:,? {{1,3}}(?!{_NEXT_FIELD}|[-|(\[]){_WORD.pattern})*+")
_TO_SEMICOLON = pattern_of(r"""[^;=\x00-\x1f"']{1,200}+(?=;(?:[\w ]{1,40}+=|$))""")
_TO_TAG = pattern_of(r"(?:(?!\]\]>)[^<])++")
_PARAMETER = rf"""[\w.-]++=(?:{_QUOTE}[^"'\n]*+["']|[^\s\x00-\x1f;,"'\\]*+)"""
_COOKIES = pattern_of(rf"{_PARAMETER}(?:; ?{_PARAMETER})*+")
_CREDENTIALS = pattern_of(
    rf"(?P<scheme>[A-Za-z][\w-]{{0,40}}+) ++(?P<rest>{_PARAMETER}(?:[,;] ?{_PARAMETER})++|{_WORD.pattern})"
)
_WITH_A_DIGIT = pattern_of(r"(?=\D*+\d)[^=:/]++=*+")
_NEXT_LINE = pattern_of(r"[ \t]*+\r?\n\s*+")
_BLOCK_OPENS = pattern_of(r"(?:[|>][-+]?)?[ \t]*+(?=\r?\n|$)")
_BLOCK_LINE = pattern_of(
    r"\r?\n(?P<indent>[ \t]*+)(?P<item>- )?(?:(?P<name>[\w.-]++):(?: ++|(?!\S)))?(?P<text>.*)"
)
_SCHEMES = pattern_of(r"(?:basic|bearer|token|digest|negotiate|ntlm|api-?key|oauth) ", re.IGNORECASE)


def named_values(text: str) -> Iterator[Span]:
    # Text is read at most once as a value of each secrecy, which keeps the time linear.
    read_to = dict.fromkeys(Secrecy, 0)
    for stem in _FROM_STEM.finditer(text):
        if not (joint := _JOINT.match(text, stem.end())):
            continue
        start, name = _whole_name(text, stem)
        secrecy = secrecy_of(name)
        if name == "AccountKey" and text.startswith("=", stem.end()):  # in Azure's connection strings
            secrecy = Secrecy.LIKELY if text[start - 1 : start] == ";" else secrecy
        if secrecy and stem.end() >= read_to[secrecy]:
            value = _Value(text, name, secrecy, text[max(0, start - 80) : start])
            read_to[secrecy] = value.read(joint)
            yield from value.spans


def _whole_name(text: str, stem: re.Match[str]) -> tuple[int, str]:
    """With the word before it, where that decides: "api key", but "boarding pass"."""
    backwards = _NAME_BACKWARDS.match(text[max(0, stem.start() - 60) : stem.start()][::-1])
    assert backwards
    word = (backwards[1] or "")[::-1]
    start = stem.start() - (backwards.start(1) - 1 if word else backwards.end())
    name = text[start : stem.end()]
    is_ambiguous = word and name.lower() in ("key", "token", "pass")
    if is_ambiguous and secrecy_of(f"the {word} {name}") in (Secrecy.NONE, Secrecy.CERTAIN):
        return start, f"the {word} {name}"
    return start, name


class _Value:
    """What follows one secret name. Each method notes the secrets that it reads, and returns its end."""

    def __init__(self, text: str, name: str, secrecy: Secrecy, before: str) -> None:
        self.text, self.name, self.secrecy, self.before = text, name, secrecy, before
        self.spans: list[Span] = []

    def read(self, joint: re.Match[str]) -> int:
        at, is_flag = joint.end(), self.name.startswith("-")
        if joint["labelled"]:
            label = _LABEL_BEFORE.search(self.before)
            return (
                self._any(at, Place.SETTING, _WORD)
                if label and (is_label(label[1]) or label[1] == "type")
                else at
            )
        if joint["paired"]:
            return self._second_of_pair(at) if is_flag or _PAIR_OPENS.search(self.before) else at
        if joint["tagged"]:
            return self._match(_TO_TAG, at, Place.SETTING) if self.before[-1:] in "<:" else at
        if joint["spaced"]:
            return self._argument(at) if is_flag else self._mentioned(joint)
        if joint["quoted"]:
            next_line = _NEXT_LINE.match(self.text, at)
            return self._any(next_line.end() if next_line else at, Place.SETTING, _WORD)
        if joint["sign"] == ":" and self.before.endswith(("/", ":") if joint[0] == ":" else "/"):
            return at  # the end of a path, or the middle of an ARN
        if block := _BLOCK_OPENS.match(self.text, at):
            return self._block(block.end())
        return self._assigned(joint)

    def _assigned(self, joint: re.Match[str]) -> int:
        at, name = joint.end(), self.name.lower()
        place = Place.PROSE if joint["sign"] == ":" else Place.SETTING
        if name.endswith("cookie") and (cookies := _COOKIES.match(self.text, at)):
            return self._note(*cookies.span())
        if (found := _CREDENTIALS.match(self.text, at)) and self._has_scheme(found):
            return self._note(*found.span("rest"))
        if self.secrecy is not Secrecy.CERTAIN:
            return self._any(at, place, _WORD)
        if joint[0] == "=" and _TO_SEMICOLON.match(self.text, at) and not self.name.isupper():
            return self._any(at, place, _TO_SEMICOLON)
        return self._any(at, place, _WORDS if joint[0].endswith((" ", "\t")) else _WORD)

    def _has_scheme(self, found: re.Match[str]) -> bool:
        if _SCHEMES.match(found[0]):
            is_scheme = not is_status(found["rest"])
        else:
            is_scheme = self.name.lower().endswith("authorization") and not is_status(found["scheme"])
        return is_scheme and (not found["scheme"].islower() or looks_made_up(found["rest"]))

    def _any(self, at: int, place: Place, bare: re.Pattern[str]) -> int:
        if _CODE.match(self.text, at):
            return at
        if quoted := _QUOTED.match(self.text, at):
            self._judge(*quoted.span("text"), Place.SETTING)
            return quoted.end()
        if _OPENS.match(self.text, at):
            return self._nested(at)
        if bracketed := _BRACKETED.match(self.text, at):
            self._judge(*bracketed.span(bracketed.lastindex or 0), place)
            return bracketed.end()
        return self._match(bare, at, place)

    def _argument(self, at: int) -> int:
        return at if is_option(self.text[at : at + 3].strip()) else self._any(at, Place.SETTING, _WORD)

    def _mentioned(self, joint: re.Match[str]) -> int:
        """In a sentence or in SQL, as in: PASSWORD 'x', the password is hunter2."""
        at = joint.end()
        # What follows "secret" in a sentence is usually the name of one.
        is_named = self.name == "secret" and joint[0].isspace()
        is_certain = self.secrecy is Secrecy.CERTAIN and not is_named
        quoted = _QUOTED.match(self.text, at)
        if not (found := quoted or _WORD.match(self.text, at)) or self.secrecy < Secrecy.LIKELY:
            return at
        part = "text" if quoted else 0
        is_odd = _WITH_A_DIGIT.fullmatch(found[part]) and looks_made_up(found[part]) and not is_named
        if (quoted and is_certain) or (is_odd and (quoted or is_certain or len(found[part]) >= 20)):
            self._judge(*found.span(part), Place.SETTING)
        return found.end()

    def _second_of_pair(self, at: int) -> int:
        found = _QUOTED.match(self.text, at)
        assert found
        is_last = self.text[found.end() : found.end() + 80].lstrip().startswith((")", "]"))
        if not is_option(found["text"]) and (
            self.name[0] == "-" or (is_last and not is_column(found["text"]))
        ):
            self._judge(*found.span("text"), Place.SETTING)
        return found.end()

    def _nested(self, at: int) -> int:
        """A list, a mapping or a call, as a program would print it."""
        inherited, name = [secrecy_within(self.name)], ""
        for token in _INSIDE.finditer(self.text, at):
            if token["opens"]:
                inherited.append(secrecy_within(name, inherited[-1]))
            elif token["closes"]:
                inherited.pop()
                if len(inherited) == 1:
                    return token.end()
            elif token["names"]:
                name = token["text"] or token["bare"] or ""
                continue
            elif token["quote"] or token["bare"].isdigit():
                part = "text" if token["quote"] else "bare"
                if is_secret(token[part], secrecy_of(name, inherited[-1]), Place.SETTING):
                    self._note(*token.span(part))
            else:
                continue  # the name of a class, or a prefix such as b
            name = ""
        return len(self.text)

    def _block(self, at: int) -> int:
        """The lines that YAML indents below a name."""
        line = self.before.rpartition("\n")[2]
        indent = len(line) - len(line.lstrip(" \t-"))
        if line[indent:]:  # a prompt or a sentence
            return at
        while (found := _BLOCK_LINE.match(self.text, at)) and len(found["indent"]) + bool(
            found["item"]
        ) > indent:
            secrecy = secrecy_of(found["name"] or "", secrecy_within(self.name))
            if is_secret(value := found["text"].rstrip(), secrecy, Place.PROSE):
                self._note(found.start("text"), found.start("text") + len(value))
            at = found.end()
        return at

    def _match(self, pattern: re.Pattern[str], at: int, place: Place) -> int:
        if not (found := pattern.match(self.text, at)):
            return at
        if found[0] != self.name:  # as in a traceback's connect(password=password)
            self._judge(*found.span(), place)
        return found.end()

    def _judge(self, start: int, end: int, place: Place) -> None:
        if is_secret(self.text[start:end], self.secrecy, place):
            self._note(start, end)

    def _note(self, start: int, end: int) -> int:
        self.spans.append(Span(start, end))
        return end
