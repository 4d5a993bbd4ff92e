"""Masking for each kind of text. None of these raises, and each takes time linear in its input."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise

from runmeter_schemas.masking.commands import secret_arguments
from runmeter_schemas.masking.json_text import is_json, json_spans, piece_spans
from runmeter_schemas.masking.named_values import named_values
from runmeter_schemas.masking.names import Place, secrecy_within
from runmeter_schemas.masking.shapes import TOKENS
from runmeter_schemas.masking.signs import rules_for
from runmeter_schemas.masking.spans import Span, joined, masked, replaced, within

NAME_FIELDS = {"job", "project", "context", "source", "host", "user", "version", "timezone"}
NAME_FIELDS |= {"parent_step", "step", "label", "reference"}
_KEY_FIELDS = {"id", "run_id", "source_id", "parent_id", "root_id", "replay_of", "event_id"}
_KEY_FIELDS |= {"alias", "parent_alias", "root_alias", *NAME_FIELDS}
_IN_NAMES = {shape.find for shape in TOKENS}
_JSON_IN_JSON = 4  # levels that are read as JSON; deeper ones are read as text


def mask(text: str) -> str:
    """Free text. If it is JSON, it stays JSON."""
    return masked(text, secret_spans) if rules_for(text) else text


def mask_name(name: str) -> str:
    """The name of a job, step, meter or object. It is a key, so only what is a secret anywhere is masked."""
    return masked(name, _in_name)


def mask_json(text: str) -> str:
    """Parameters and other JSON text, which stays valid and otherwise as it was written."""
    return masked(text, partial(_in_json, place=Place.SETTING, name=""))


def mask_record(text: str, label: str) -> str:
    """The JSON text of one record of the object `label`. Its numbers are never secrets."""
    return masked(text, partial(_in_json, place=Place.RECORD, name=label))


def mask_pieces(pieces: Sequence[str], label: str) -> list[str]:
    """Consecutive pieces of a record, all or some, which still join with the others afterwards."""
    text = "".join(pieces)
    if not (rules_for(text) or secrecy_within(label)):
        return list(pieces)
    spans = joined(piece_spans(text, partial(_in_string, depth=1, place=Place.RECORD), label))
    bounds = pairwise(accumulate(map(len, pieces), initial=0))
    return [replaced(piece, within(spans, *ends)) for piece, ends in zip(pieces, bounds, strict=True)]


def mask_command(words: Sequence[str]) -> list[str]:
    spans = defaultdict(list)
    for index, span in secret_arguments(words):
        spans[index].append(span)
    return [mask(replaced(word, spans[index])) for index, word in enumerate(words)]


def mask_bytes(payload: bytes) -> bytes:
    """A dead letter, which stays readable: a star for each byte, and the ids and names in JSON kept."""
    text = payload.decode(errors="surrogateescape")
    stars = masked(text, _in_payload, lambda secret: "*" * len(secret.encode(errors="surrogateescape")))
    return stars.encode(errors="surrogateescape")


def secret_spans(text: str, depth: int = 0, place: Place = Place.SETTING) -> Iterator[Span]:
    rules = rules_for(text)
    if rules and depth < _JSON_IN_JSON and text.lstrip().startswith(("{", "[")) and is_json(text):
        return json_spans(text, partial(_in_string, depth=depth + 1, place=place), place)
    return (span for rule in rules for span in rule(text))


def _in_string(name: str, text: str, depth: int, place: Place) -> Iterator[Span]:
    # No secret fits in fewer characters than pw=x.
    return secret_spans(text, depth, place) if len(text) >= 4 else iter(())


def _in_json(text: str, place: Place, name: str) -> Iterator[Span]:
    if not (rules_for(text) or secrecy_within(name)):
        return iter(())
    if is_json(text):
        return json_spans(text, partial(_in_string, depth=1, place=place), place, name)
    return secret_spans(text)


def _in_name(name: str) -> Iterator[Span]:
    for rule in rules_for(name):
        if rule in _IN_NAMES:
            yield from rule(name)
        elif rule is named_values and ("://" in name or "jdbc:" in name):
            yield from (span for span in rule(name) if "=" in name[max(0, span.start - 2) : span.start])


def _in_payload(text: str) -> Iterator[Span]:
    def in_string(name: str, value: str) -> Iterator[Span]:
        return _in_name(value) if name in _KEY_FIELDS else secret_spans(value, 1)

    return (
        json_spans(text, in_string, Place.SETTING)
        if rules_for(text) and is_json(text)
        else secret_spans(text)
    )
