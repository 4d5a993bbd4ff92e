"""Settings from the environment, else from the nearest `.env` file. docs/settings.md describes each."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn, get_args
from urllib.parse import urlsplit

from msgspec import Struct, field, structs

from runmeter_common import env_file
from runmeter_common.diagnostics import warn_once
from runmeter_schemas.codec import Format

Scope = Literal["send", "read", "admin"]

PREFIX = "RUNMETER_"
OPEN_ENDED = ("KAFKA_", "TIMEZONE_")
LOCAL_KAFKA = "local"
SCRAM = {"sasl.mechanism": "SCRAM-SHA-256"}
DEFAULT_PORT = 8470
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"


class SettingError(ValueError):
    """A setting cannot be used; the message names it and says what is allowed."""


# Each parser raises a SettingError that says what is allowed, and never quotes the value.


def _switch(text: str) -> bool:
    return text.strip().lower() not in ("0", "false", "no", "off")


def _number(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < 1e9:
            return float(text)
    raise SettingError("must be a number of 0 or more")


def _rate(text: str) -> int:
    if text.isdecimal() and 0 < float(text) < 1e18:
        return int(float(text))
    raise SettingError("must be a whole number of requests a second, 1 or more")


def _format(text: str) -> str:
    if text.lower() in get_args(Format):
        return text.lower()
    raise SettingError("must be json or avro")


def _folder(text: str) -> Path:
    try:
        return Path(text).expanduser().absolute()
    except (OSError, RuntimeError) as error:  # the working folder was deleted, or the user has no home
        raise SettingError(f"must be set to an absolute path ({error})") from error


def _server_url(text: str) -> str:
    if _is_http(text) and not urlsplit(text).username:
        return text.rstrip("/")
    raise SettingError(f"must look like {DEFAULT_URL}, with no user name or password")


def _registry_url(text: str) -> str:
    if _is_http(text):
        return text.rstrip("/")
    raise SettingError("must look like https://user:password@host:8081")


def _is_http(url: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    return False


def _token(text: str) -> str:
    if text.isascii() and text.strip().isprintable():  # the HTTP client's own complaint would quote it
        return text.strip()
    raise SettingError("must be one token, on one line")


def _tokens(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


def _patterns(text: str) -> tuple[str, ...]:
    return tuple(pattern.strip() for pattern in text.split(","))


class Settings(Struct, rename="upper", eq=False):
    """Made from `values` alone: the RUNMETER_* variables, by name without that prefix.

    A bad value raises SettingError when its field is read, so it stops only what depends on it.
    """

    values: Mapping[str, str]
    problems: dict[str, str] = field(default_factory=dict)  # the message for each field with a bad value

    given_home: Annotated[Path | None, _folder] = field(default=None, name="HOME")
    url: Annotated[str, _server_url] = DEFAULT_URL
    given_token: Annotated[str | None, _token] = field(default=None, name="TOKEN")
    kafka_servers: str | None = field(default=None, name="KAFKA")
    schema_registry: Annotated[str | None, _registry_url] = None
    timezone: str | None = None

    project: str | None = None
    context: str | None = None
    job_version: str | None = None
    level: str | None = None
    disabled: Annotated[bool, _switch] = False
    jobs: Annotated[tuple[str, ...], _patterns] = ("*",)
    propagate: Annotated[bool, _switch] = True
    format: Annotated[Format, _format] = "json"
    spool_mb: Annotated[float, _number] = 512
    exit_wait: Annotated[float | None, _number] = None
    journals: Annotated[Path | None, _folder] = None
    keep_journals: Annotated[bool, _switch] = False
    run_id: str | None = None
    parent: str | None = None
    replay: str | None = None

    clickhouse: str | None = None
    clickhouse_reader: str | None = None
    send_token: Annotated[tuple[str, ...] | None, _tokens] = None
    read_token: Annotated[tuple[str, ...] | None, _tokens] = None
    admin_token: Annotated[tuple[str, ...] | None, _tokens] = None
    tls_cert: str | None = None
    tls_key: str | None = None
    rate_limit: Annotated[int, _rate] = 5000
    banner: str | None = None

    def __post_init__(self) -> None:
        self.values = {name: text for name, text in self.values.items() if text}
        for name in self.values.keys() & KNOWN:
            setting = KNOWN[name]
            [parse] = getattr(setting.type, "__metadata__", [str])
            try:
                setattr(self, setting.name, parse(self.values[name]))
            except SettingError as error:
                self.problems[setting.name] = f"{PREFIX}{name} {error}"
                delattr(self, setting.name)

    if not TYPE_CHECKING:  # which would take any name for a field

        def __getattr__(self, name: str) -> NoReturn:
            raise SettingError(self.problems[name]) if name in self.problems else AttributeError(name)

    def __repr__(self) -> str:
        return f"<Settings {' '.join(self.values)}>"  # the values may be secrets

    @classmethod
    def load(cls) -> "Settings":
        variables = {**env_file.load(PREFIX), **os.environ}
        return cls(_with_prefix(variables, PREFIX))

    def override(self, **values: str) -> "Settings":
        """An empty value unsets."""
        return Settings({**self.values, **values})

    def forgiving(self, *names: str) -> "Settings":
        """With the default, and a warning, for each of these variables that has a bad value."""
        bad = [name for name in names if KNOWN[name].name in self.problems]
        for setting in map(KNOWN.__getitem__, bad):
            warn_once(f"{self.problems[setting.name]}; using {setting.default or 'the default'}")
        return self.override(**dict.fromkeys(bad, "")) if bad else self

    @property
    def home(self) -> Path:
        if self.given_home:
            return self.given_home
        import platformdirs  # slow to load

        try:
            return platformdirs.user_data_path("runmeter", appauthor=False).expanduser()
        except (OSError, RuntimeError) as error:  # the user has no home
            raise SettingError(f"RUNMETER_HOME must be set to an absolute path ({error})") from error

    @property
    def url_is_set(self) -> bool:
        return "URL" in self.values

    @property
    def source_timezones(self) -> dict[str, str]:
        """RUNMETER_TIMEZONE_TALEND is under "talend", and so on."""
        return {name.lower(): zone for name, zone in _with_prefix(self.values, "TIMEZONE_").items()}

    @property
    def kafka_group_id(self) -> str | None:
        return self.values.get("KAFKA_GROUP_ID")

    @property
    def kafka(self) -> dict[str, str] | None:
        """librdkafka's settings: RUNMETER_KAFKA_SASL_USERNAME gives `sasl.username`, and so on.

        This home's local Kafka, and no other broker, gets the login that is kept for it.
        """
        if not (servers := self.kafka_servers):
            return None
        passed = {
            name.lower().replace("_", ".").replace("log.level", "log_level"): value
            for name, value in _with_prefix(self.values, "KAFKA_").items()
        }
        config = {"bootstrap.servers": servers, **passed}
        named = {config["bootstrap.servers"], config.get("metadata.broker.list", servers)}
        named = {_one_loopback(name.strip().lower().split("://")[-1]) for name in named}
        if not (local := self.local_kafka) or not named <= {LOCAL_KAFKA, local.get("bootstrap.servers")}:
            return config
        replaced = ("sasl.", "security.", "metadata.broker.list")
        kept = {name: value for name, value in config.items() if not name.startswith(replaced)}
        # SCRAM reveals nothing to whoever takes the port while the broker is away.
        return kept | local | SCRAM

    @property
    def local_kafka_file(self) -> Path:
        return self.home / "kafka" / "client.properties"

    @property
    def local_kafka(self) -> dict[str, str]:
        """librdkafka's settings for this home's local Kafka. Empty if it has never run."""
        try:
            lines = self.local_kafka_file.read_text().splitlines()
        except (OSError, ValueError):
            return {}
        pairs = (line.partition("=") for line in lines if "=" in line and not line.startswith("#"))
        return {name.strip(): value.strip() for name, _, value in pairs}

    @property
    def destination(self) -> str:
        """Where events go, spelled one way. A spool belongs to one destination."""
        if servers := self.kafka_servers:
            return "kafka://" + ",".join(sorted(_one_loopback(name.strip()) for name in servers.split(",")))
        return _one_loopback(self.url)

    def token_file(self, scope: Scope) -> Path:
        """One token a line. The server accepts them all; clients use the first."""
        return self.home / "tokens" / scope

    @property
    def served_url_file(self) -> Path:
        """Names the server that the stored tokens belong to."""
        return self.home / "tokens" / "url"

    def token(self, scope: Scope) -> str | None:
        """The one to present: RUNMETER_TOKEN, else this home's own if the server is too."""
        if self.given_token is not None:
            return self.given_token
        try:
            return self.server_tokens(scope)[0] if self.is_own_server else None
        except (OSError, IndexError):
            return None

    def given_server_tokens(self, scope: Scope) -> tuple[str, ...] | None:
        return {"send": self.send_token, "read": self.read_token, "admin": self.admin_token}[scope]

    def server_tokens(self, scope: Scope) -> list[str]:
        """Those that this home's server accepts, newest first."""
        if (given := self.given_server_tokens(scope)) is not None:
            return list(given)
        file = self.token_file(scope)
        return file.read_text().split() if file.exists() else []

    @property
    def is_own_server(self) -> bool:
        """Whether RUNMETER_URL is where this home's server last listened."""
        try:
            return _one_loopback(self.served_url_file.read_text().strip()) == _one_loopback(self.url)
        except (OSError, ValueError):
            return False


KNOWN = {setting.encode_name: setting for setting in structs.fields(Settings)[2:]}


def _with_prefix(variables: Mapping[str, str | None], prefix: str) -> dict[str, str]:
    return {name[len(prefix) :]: text for name, text in variables.items() if name.startswith(prefix) and text}


def _one_loopback(address: str) -> str:
    return address.replace("localhost:", "127.0.0.1:")
