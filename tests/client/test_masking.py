import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runmeter_schemas.masking import (
    environment_secrets,
    hide,
    is_secret_name,
    mask,
    mask_bytes,
    mask_value,
    may_hold_secret,
)

# Each @@ stands for a secret.
SECRETS = [
    "postgres://etl:@@@db:5432/sales",
    "redis://:@@@cache and https://u:@@@h/x",
    "jdbc:oracle:thin:scott/@@@db:1521/x",
    "jdbc:sqlserver://h;user=sa;Password=@@;encrypt=true",
    "Driver={x};PWD={@@};UID=a",
    "https://h/p?access_token=@@&page=2",
    "Authorization: Bearer @@",
    "authorization: Basic @@",
    "sent bearer @@ twice",
    "{'Authorization': 'Token @@'}",
    '{"user": "a", "password": "@@", "n": 1}',
    '{\\"client_secret\\": \\"@@\\"}',
    "PGPASSWORD=@@ psql",
    "DB_PASS=@@",
    "AWS_SECRET_ACCESS_KEY = @@",
    "password_prod: @@",
    "X-Api-Key: @@",
    "dbPassword => '@@'",
    "env['TOKEN'] = '@@'",
    "connect(host='h', passwd='@@')",
    "tool --password @@ --verbose",
    "ALTER USER a WITH PASSWORD '@@'",
    "<password>@@</password>",
    "mysql -h db -u root -p@@ sales",
    "curl -s -u admin:@@ https://h",
]


@pytest.mark.parametrize("template", SECRETS)
@pytest.mark.parametrize("secret", ["hunter2", "Zm9v.YmFy-_+9="])
def test_it_hides_the_secret_and_little_else(template, secret):
    text = template.replace("@@", secret)
    masked = mask(text)
    assert masked.replace("'Token ***", "'***") == template.replace("Token @@", "@@").replace("@@", "***")
    assert mask(masked) == masked
    assert may_hold_secret(text)
    assert may_hold_secret(json.dumps(text))
    assert (len(mask_bytes(text.encode())), secret.encode() in mask_bytes(text.encode())) == (
        len(text),
        False,
    )


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("mysql://u:p@ss/w#rd@db/x", "mysql://u:***@db/x"),
        ("password=a&b;c,d next", "password=*** next"),
        ('password="two words" é', 'password="***" é'),
        ("password='never closed", "password='***"),
        ("?sv=1&sig=abcdefghijklmnop%3D&se=2", "?sv=1&sig=***&se=2"),
        (
            "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\n-----END",
            "-----BEGIN PRIVATE KEY-----***-----END",
        ),
    ],
)
def test_it_hides_the_whole_of_an_awkward_secret(text, masked):
    assert mask(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "https://example.org:8443/users/a@b.org",
        "https://example.org/a, mail:me@example.org",
        "ssh://git@example.org:22/x",
        "12 passengers passed; bypass=on; tests pass: 12",
        "token_count=5 max_tokens=100 password_file=/etc/p primary_key=id key=7",
        "the bearer of bad news",
        "password is required, and the secretary: Ann",
        '{"token": null, "password": ""}',
        "mysql -h db -P3306 sales",
    ],
)
def test_it_leaves_ordinary_text_alone(text):
    assert mask(text) == text


def test_it_masks_values_by_name_at_any_depth():
    value = {"a": [{"apiKey": 12, "has_token": True, "tokens": 3}], "argv": ["x", "--db-password", "p", "-v"]}
    assert mask_value(value) == {
        "a": [{"apiKey": "***", "has_token": True, "tokens": 3}],
        "argv": ["x", "--db-password", "***", "-v"],
    }


PIECES = st.sampled_from(
    [
        *["password", "token", "API", "access", "account", "private", "signing", "Key", "db", "pass", "sig="],
        *[
            "bearer ",
            "://",
            "mysql ",
            "-p",
            "curl ",
            "-u ",
            "cookie",
            "x1",
            "\udc80",
            "--",
            *"=:@/ \t\n\"'\\_.-é{}",
        ],
    ]
)
TEXTS = st.lists(PIECES, max_size=10).map("".join)


@settings(max_examples=1000)
@given(TEXTS)
def test_the_quick_test_misses_nothing_that_would_be_masked(text):
    if mask(text) != text or is_secret_name(text):
        assert may_hold_secret(text)
        assert may_hold_secret(json.dumps(text))


@pytest.mark.parametrize(
    "unit",
    [
        "password",
        "password=",
        "token='",
        'pwd=\\"',
        "://a:",
        "://",
        "a@",
        "bearer ",
        "mysql ",
        "pwd>",
        "pwd={",
    ],
)
def test_hostile_text_takes_linear_time(unit):
    """Quadratic time on this much text would run into the suite's time limit."""
    assert mask(unit * (400_000 // len(unit))).startswith(unit[:2])


@pytest.mark.parametrize("padding", range(4))
def test_it_never_cuts_a_character(padding):
    text = "credentials={" + "x" * padding + "имя=\udc80😀" * 200 + "}"
    assert mask(text).startswith("credentials={***")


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
