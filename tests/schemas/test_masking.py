"""The rules of masking. The tables are in tests/support/secrets.py."""

import json
import re
import shlex
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runmeter_schemas.masking import (
    SUSPECT_PATTERN,
    LineMasker,
    environment_secrets,
    hide,
    mask,
    mask_bytes,
    mask_command,
    mask_json,
    mask_name,
    mask_pieces,
    mask_record,
    suspect_positions,
)
from tests.support import secrets as table

SECRETS = ["hunter2", "Zm9v-YmFy_+9="]


def filled(template, secret="***"):
    return template.replace("@@", secret)


def is_suspect(text):
    """To the server, and to the client in a line of its spool."""
    in_spool = next(suspect_positions(json.dumps(text).encode()), None) is not None
    return in_spool and pl.Series([text]).str.contains(SUSPECT_PATTERN)[0]


def assert_masks(text, expected):
    assert mask(text) == expected
    assert mask(expected) == expected
    assert is_suspect(text)
    assert json.loads(mask_json(json.dumps({"note": text}))) == {"note": expected}


@pytest.mark.parametrize("template", table.SECRET_TEXTS + table.SECRET_COMMANDS)
def test_it_hides_the_secret_and_nothing_else(template):
    for secret in SECRETS:
        text = filled(template, secret)
        assert_masks(text, filled(template))
        assert mask_bytes(text.encode()).decode() == filled(template, "*" * len(secret))
        assert "\n".join(map(LineMasker().mask, text.split("\n"))) == filled(template)


@pytest.mark.parametrize(("text", "masked"), table.AWKWARD_TEXTS.items())
def test_it_hides_the_whole_of_an_awkward_secret(text, masked):
    assert_masks(text, masked)


@pytest.mark.parametrize("token", table.TOKENS)
def test_it_knows_a_token_by_its_shape_even_in_a_name(token):
    assert_masks(f"got {token}, twice", "got ***, twice")
    assert mask_name(f"clone {token}") == "clone ***"


@pytest.mark.parametrize("template", table.SECRET_COMMANDS)
def test_it_hides_the_secret_among_arguments(template):
    words = shlex.split(template)
    assert mask_command([filled(word, "hunter2") for word in words]) == [filled(word) for word in words]


@pytest.mark.parametrize("template", table.SECRET_JSON)
def test_json_changes_only_where_the_secret_is(template):
    text = filled(template, "hunter2")
    assert mask_json(text) == mask_record(text, "rows") == filled(template)
    assert pl.Series([text]).str.contains(SUSPECT_PATTERN)[0]


@pytest.mark.parametrize("text", table.ORDINARY_TEXTS + table.ORDINARY_COMMANDS)
def test_it_leaves_ordinary_text_alone(text):
    assert mask(text) == text
    assert "\n".join(map(LineMasker().mask, text.split("\n"))) == text


@pytest.mark.parametrize("command", table.ORDINARY_COMMANDS)
def test_it_leaves_ordinary_arguments_alone(command):
    assert mask_command(command.split()) == command.split()


@pytest.mark.parametrize("record", table.ORDINARY_RECORDS)
def test_it_leaves_ordinary_records_alone(record):
    assert mask_record(record, "rows") == record


def test_the_examples_of_the_manual_are_true():
    page = (Path(__file__).parents[2] / "docs/security.md").read_text()
    examples = dict(re.findall(r"\| `(.+)` \| `(.+\*\*\*.*)` \|", page))
    assert len(examples) == 12
    assert {written: mask(written) for written in examples} == examples


def test_a_name_loses_only_what_is_a_secret_anywhere():
    assert [mask_name(name) for name in table.NAMES] == table.NAMES
    assert mask_name("read mysql://a:hunter2@db/x?password=hunter2") == "read mysql://a:***@db/x?password=***"


def test_a_dead_letter_keeps_the_keys_that_a_retry_needs():
    payload = json.dumps([{"run_id": name, "job": name, "label": name} for name in table.NAMES]).encode()
    assert mask_bytes(payload) == payload


def test_the_name_of_an_object_counts_as_the_name_of_its_records():
    assert mask_record('"swordfish"', "api_keys") == '"***"'
    assert mask_record('{"id": 7, "user": "bob42", "a": "hunter2"}', "credentials") == (
        '{"id": 7, "user": "bob42", "a": "***"}'
    )
    assert mask_record('{"pair": "ETH/USD"}', "tokens") == '{"pair": "ETH/USD"}'


def test_a_record_that_is_cut_anywhere_still_joins():
    record = r'{"a": [true, -1.5], "b": "é\"\\ \u00e9 token=hunter2\n", "password": "x\"\u00e9y", "c": null}'
    whole = json.loads(mask_record(record, "rows"))
    assert (whole["password"], whole["b"]) == ("***", 'é"\\ é token=***\n')
    for cut in range(1, len(record)):
        pieces = [record[:cut], record[cut:]]
        together = "".join(mask_pieces(pieces, "rows"))
        assert json.loads(re.sub(r"\*+", "***", together)) == whole
        apart = "".join(mask_pieces([piece], "rows")[0] for piece in pieces)
        assert json.loads(apart).keys() == whole.keys()
        assert "hunter2" not in apart or record.index("token") < cut < record.index("\\n")


def test_a_key_is_hidden_line_by_line_and_what_follows_it_is_not():
    body = ["Proc-Type: 4,ENCRYPTED", "", *["MadeUp+/" * 8] * 100, "Up=="]
    lines = ["-----BEGIN RSA PRIVATE KEY-----", *body, "-----END RSA PRIVATE KEY-----", "done"]
    assert list(map(LineMasker().mask, lines)) == [lines[0], "***", "", *["***"] * 101, *lines[-2:]]


WORDS = "password token API access Key db pass sig= :// -p -u cookie hunter2 name value Authorization --"
PIECES = [*WORDS.split(), "bearer ", "mysql ", "curl ", "\udc80", "İ", *"=:@/ \t\n\"'\\_.,;-é😀{}[]()1\0"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
VALUES = st.recursive(
    TEXTS | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=500)
@given(TEXTS | st.text(st.characters()), st.binary(max_size=4))
def test_any_text_is_masked_once_and_for_all(text, junk):
    for masker in (mask, mask_name, mask_json):
        assert masker(masker(text)) == masker(text)
    valid = text.encode(errors="replace").decode()
    assert mask(valid) == valid or is_suspect(valid)
    assert len(mask_bytes(valid.encode()).decode()) >= len(valid)
    assert len(mask_bytes(b"\xc3\x01" + valid.encode() + junk)) == 2 + len(valid.encode() + junk)


@settings(max_examples=150)
@given(VALUES, st.booleans())
def test_any_json_stays_json(value, escaped):
    text = json.dumps(value, ensure_ascii=escaped)
    for masked in (mask_json(text), mask_record(text, "secrets")):
        assert type(json.loads(masked)) in (type(value), str)


UNITS = (
    "password password= token=' pwd=\\\" ://a: :// a@ a/b pwd> pwd={ token=[' token=a( eyJ sk- -token [ \""
)


@pytest.mark.parametrize("unit", [*UNITS.split(), "bearer ", "mysql ", "curl -u ", "token: a ", "pwd:\n "])
def test_hostile_text_takes_linear_time(unit):
    """Quadratic time on this much text would run into the suite's time limit."""
    assert mask("pwd=hunter2 " + unit * (100_000 // len(unit))).startswith("pwd=***")


@pytest.mark.parametrize("padding", range(4))
def test_it_never_cuts_a_character(padding):
    assert mask("credentials={" + "x" * padding + "имя=\udc80😀" * 200 + "}") == "credentials={***}"


def test_it_hides_the_values_of_secret_variables_and_no_ordinary_ones():
    secrets = environment_secrets(
        {
            "API_TOKEN": 'made"up-token',
            "DATABASE_URL": "postgres://etl:made%40up@db/sales",
            "PWD": "/srv/etl",
            "DB_PASSWORD": "1234567",
            "PGPASSWORD": "postgres",
            "SHORT_SECRET": "etl",
            "USE_TOKEN": "false",
        }
    )
    assert hide('made"up-token made\\"up-token made@up made%40up', secrets) == "*** *** *** ***"
    ordinary = "postgres://etl@db/sales in /srv/etl read 1234567: false"
    assert hide(ordinary, secrets) == ordinary
