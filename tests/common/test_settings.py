import pytest

from runmeter_common.settings import SettingError, Settings

BAD = [
    ("URL", "url", "https://user:hunter2@host", "no user name or password"),
    ("TOKEN", "given_token", "hunter2\nmore", "one token, on one line"),
    ("SCHEMA_REGISTRY", "schema_registry", "user:hunter2@host", "must look like https://"),
    ("SCHEMA_REGISTRY", "schema_registry", "https://user:hunter2@[host", "must look like https://"),
    ("FORMAT", "format", "hunter2", "json or avro"),
    ("SPOOL_MB", "spool_mb", "-1", "a number of 0 or more"),
    ("EXIT_WAIT", "exit_wait", "nan", "a number of 0 or more"),
    ("RATE_LIMIT", "rate_limit", "0", "a whole number"),
    ("RATE_LIMIT", "rate_limit", "9" * 5000, "a whole number"),
    ("HOME", "home", "~no-such-user/runmeter", "an absolute path"),
]


@pytest.mark.parametrize(("name", "field", "value", "allowed"), BAD, ids=[case[0] for case in BAD])
def test_a_bad_value_is_refused_where_it_is_read_and_is_not_quoted(name, field, value, allowed):
    settings = Settings({name: value, "PROJECT": "billing"})
    assert settings.project == "billing"
    with pytest.raises(SettingError, match=f"^RUNMETER_{name} .*{allowed}") as raised:
        getattr(settings, field)
    assert "hunter2" not in f"{raised.value} {settings!r}"


def test_values_have_their_types_and_an_empty_one_is_unset():
    given = {"DISABLED": "yes", "PROPAGATE": "Off", "FORMAT": "AVRO", "JOBS": "a*, b", "EXIT_WAIT": ".5"}
    settings = Settings({**given, "TIMEZONE_HOP": "UTC", "SPOOL_MB": ""})
    assert (settings.disabled, settings.propagate, settings.format) == (True, False, "avro")
    assert (settings.jobs, settings.exit_wait, settings.spool_mb) == (("a*", "b"), 0.5, 512)
    assert settings.source_timezones == {"hop": "UTC"}
    assert settings.override(FORMAT="").format == "json"


@pytest.mark.parametrize(
    "bad", [{"RATE_LIMIT": "x", "SCHEMA_REGISTRY": "x"}, {"FORMAT": "x", "SPOOL_MB": "x"}]
)
def test_a_job_is_recorded_despite_a_bad_setting_that_it_can_do_without(server, unique, bad):
    server.python(f"import runmeter; runmeter.start('{unique}').success()", **bad)
    assert server.rows(f"SELECT status FROM runs WHERE job = '{unique}'") == [("success",)]
